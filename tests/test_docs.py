"""The examples in the manual and in scripts/ run, and their assertions hold."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

from embodichain.lab.gym import terms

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


def test_the_programs_of_the_released_manual_still_run(tmp_path):
    pages = re.split(r"^=== .*\n", (ROOT / "tests/released_programs.txt").read_text("utf-8"), flags=re.MULTILINE)[1:]
    assert len(pages) > 5
    (tmp_path / "pages.py").write_text(f"for page in {pages!r}:\n    exec(page, {{'__name__': '__main__'}})", "utf-8")
    run("pages.py", tmp_path)


def test_the_table_of_terms_lists_each_one_with_its_parameters():
    rows = dict(re.findall(r"^\| `(\w+)` \|([^|]*)\|", (ROOT / "docs/terms.md").read_text("utf-8"), re.MULTILINE))
    for name in terms.__all__:
        term = getattr(terms, name)
        functions = [term.__init__, term.__call__] if isinstance(term, type) else [term]
        parameters = {x for function in functions for x in inspect.signature(function).parameters}
        assert set(re.findall(r"`(\w+)`", rows[name])) == parameters - {"self", "env", "env_ids"}, name


def test_the_custom_task_earns_its_reward(tmp_path):
    assert float(re.search(r"hop: (\S+)", run(ROOT / "scripts/custom_task.py", tmp_path))[1]) > 0
