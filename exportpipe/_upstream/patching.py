"""The one way that we replace an attribute of a library, and the check that it is still what we wrote for."""

import inspect
from annotationlib import Format
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_expected: set[tuple[Any, str]] = set()


class UpstreamChangedError(Exception):
    """A library's member is gone, or takes other arguments."""


def expect(owner: Any, **members: str) -> None:
    """Called as a module is imported, with each member that it patches or calls privately, and its parameters.

    A last `...` allows any further parameters. Alone, it asks only that the member exists.
    """
    for name, wanted in members.items():
        label = f"{getattr(owner, '__name__', type(owner).__name__)}.{name}"
        if not hasattr(owner, name):
            raise UpstreamChangedError(f"{label} is gone")
        if wanted != "...":
            found = ", ".join(inspect.signature(getattr(owner, name), annotation_format=Format.FORWARDREF).parameters)
            fits = f"{found}, ".startswith(wanted.removesuffix("...")) if wanted.endswith("...") else found == wanted
            if not fits:
                raise UpstreamChangedError(f"{label} takes ({found}), not ({wanted})")
        _expected.add((owner, name))


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    assert (owner, name) in _expected, f"declare `{name}` with `expect`, so that it is checked at start-up"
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
