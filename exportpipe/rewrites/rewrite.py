"""What a rewrite is."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Rewrite:
    name: str
    replaces: tuple[Any, ...]
    function: Callable[..., Any]
    backends: frozenset[str]
    optimization: bool


def rewrite(
    *replaces: Any, name: str | None = None, backends: Iterable[str] = (), optimization: bool = False
) -> Callable[[Callable[..., Any]], Rewrite]:
    """Make a rewrite of a function that takes the arguments of what it replaces.

    The function returns `NotImplemented` to step aside. With no `backends` it applies during capture, to torch
    functions such as `F.max_pool1d` or to ops such as `torch.ops.aten.max_pool1d.default`. With `backends`, which
    are backend or delegate names, it applies to ops while lowering for those. A built-in one is named for its file,
    or for its folder.
    """

    def decorate(function: Callable[..., Any]) -> Rewrite:
        _, is_built_in, path = function.__module__.partition(f"{__package__}.")
        default = path.partition(".")[0] if is_built_in else function.__name__
        return Rewrite(name or default, replaces, function, frozenset(backends), optimization)

    return decorate
