"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager


class MissingExtra(ModuleNotFoundError):
    """A package of an optional extra is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Make a failed import in the block say how to install what it needs."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f'{error.name} is not installed. In the folder of embodichain, run: pip install ".[{extra}]"'
        raise MissingExtra(message, name=error.name) from None
