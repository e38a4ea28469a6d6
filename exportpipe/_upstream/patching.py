"""The one way that we replace an attribute of a library."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Fails if the attribute is gone, so that an upgrade cannot leave a patch silently idle."""
    getattr(owner, name)
    inherited = name not in vars(owner)
    original = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if inherited:
            delattr(owner, name)
        else:
            setattr(owner, name, original)
