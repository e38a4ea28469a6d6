"""Shrinks a failing call to a small one that fails too. Imports no torch."""

from collections.abc import Callable
from dataclasses import replace

from exportpipe.shapes.domain import Domain
from exportpipe.shapes.expr import Sizes, apply, name
from exportpipe.shapes.sampling import nearest
from exportpipe.validate.samples import Episode

_MOST_TRIALS = 48


def shrink[Failure](
    episode: Episode, failure: Failure, domain: Domain, attempt: Callable[[Episode], Failure | None]
) -> tuple[Episode, Failure]:
    """Bisects each dim of the last call in turn. `attempt` returns the failure, or None for a pass."""
    trials = 0

    def fails(candidate: Episode) -> bool:
        nonlocal episode, failure, trials
        trials += 1
        if (result := attempt(candidate)) is not None:
            episode, failure = candidate, result
        return result is not None

    def at(dims: Sizes) -> Episode:
        return *episode[:-1], replace(episode[-1], dims=dims)

    if len(episode) > 1:
        fails(episode[-1:])
    if episode[-1].way == "data" or episode[-1].draw < 0:
        return episode, failure
    for dim in domain.dims:
        passing, wanted = dim.sizes[0] - 1, dim.sizes[0]
        while trials < _MOST_TRIALS and wanted < (size := (dims := episode[-1].dims)[dim.name]):
            window = domain.where(apply(">", name(dim.name), passing), apply("<=", name(dim.name), size))
            candidate = nearest(window, {dim.name: wanted} | {n: s for n, s in dims.items() if n != dim.name})
            if candidate[dim.name] >= size or not fails(at(candidate)):
                passing = max(wanted, min(candidate[dim.name], size - 1))
            wanted = (passing + episode[-1].dims[dim.name] + 1) // 2
    return episode, failure
