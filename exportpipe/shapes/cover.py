"""Covers a domain with attempts, each of which holds only where its guards do."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from exportpipe.shapes.domain import Domain
from exportpipe.shapes.expr import Expr, Sizes
from exportpipe.shapes.sampling import example
from exportpipe.shapes.search import UndecidedError


@dataclass(frozen=True)
class Guard:
    """A condition on sizes that a trace relied on. `condition` is None where we cannot express it."""

    condition: Expr | None
    text: str
    location: str | None = None


@dataclass(frozen=True)
class Cell[Result]:
    """One attempt, the region where it holds, and the guard whose failure led here."""

    region: Domain
    point: Sizes
    result: Result
    cause: Guard | None


@dataclass(frozen=True)
class Gap:
    """Sizes that no attempt is known to hold for. `point` is None where not even one could be found."""

    region: Domain
    point: Sizes | None
    cause: Guard


@dataclass
class Cover[Result]:
    cells: list[Cell[Result]] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    guards: list[Guard] = field(default_factory=list)


def cover[Result](
    domain: Domain,
    start: Sizes,
    attempt: Callable[[Domain, Sizes, Guard | None], tuple[Result, Sequence[Guard]]],
    worth_attempting: Callable[[Domain, int], bool],
) -> Cover[Result]:
    """Attempt at `start`, then wherever a guard fails, until cells and gaps make up the whole domain.

    `worth_attempting` is given a region and the number of attempts so far; a region it declines is a gap.
    """
    found = Cover[Result]()
    pending: deque[tuple[Domain, Guard | None]] = deque([(domain, None)])
    while pending:
        region, cause = pending.popleft()
        point = start if cause is None else example(region)
        if cause is not None and not worth_attempting(region, len(found.cells)):
            found.gaps.append(Gap(region, region.find(), cause))
            continue
        result, guards = attempt(region, point, cause)
        for guard in guards:
            if guard not in found.guards:
                found.guards.append(guard)
            if guard.condition is None:
                found.gaps.append(Gap(region, None, guard))
                continue
            elsewhere = region.where(guard.condition.negated())
            try:
                if elsewhere.find() is None:
                    continue
                pending.append((elsewhere, guard))
            except UndecidedError:
                found.gaps.append(Gap(elsewhere, None, guard))
            region = region.where(guard.condition)
        found.cells.append(Cell(region, point, result, cause))
    return found
