"""The examples in the manual and in scripts/ run, and their assertions hold."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text("utf-8")
]


def run(script, folder):
    result = subprocess.run(
        [sys.executable, "-W", "error::UserWarning", script], cwd=folder, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    (tmp_path / "page.py").write_text("\n".join(blocks), "utf-8")
    run("page.py", tmp_path)


def test_the_custom_task_earns_its_reward(tmp_path):
    assert float(re.search(r"hop: (\S+)", run(ROOT / "scripts/custom_task.py", tmp_path))[1]) > 0
