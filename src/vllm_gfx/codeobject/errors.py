"""How a file that cannot be read is reported."""

from collections.abc import Iterator
from contextlib import contextmanager


class Unreadable(Exception):
    """A file that is damaged, or of a kind that holds no AMD GPU code."""


@contextmanager
def reading(what: str) -> Iterator[None]:
    """The ELF, msgpack and compression libraries meet damage with errors of any type; name them as damage."""
    try:
        yield
    except Unreadable:
        raise
    except Exception as error:
        raise Unreadable(f"{what} is damaged or cut short ({type(error).__name__}: {error})") from error
