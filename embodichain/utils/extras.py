"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Make a failed import in the block say how to install what it needs."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f'{error.name} is not installed. In the folder of embodichain, run: pip install ".[{extra}]"'
        raise ModuleNotFoundError(message, name=error.name) from None
