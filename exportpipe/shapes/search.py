"""Finds and counts the points of a box that satisfy conditions: intervals first, then numpy, then z3."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from exportpipe.shapes.expr import Expr, Sizes
from exportpipe.shapes.intervals import bounds

type Box = tuple[tuple[str, range], ...]

_GRID_POINTS = 1 << 16
# A box costs about as much to bound as this many points cost to evaluate.
_BOX_COST = 2_000
_QUICK_BUDGET = 5_000_000
_FULL_BUDGET = 1_500_000_000


class UndecidedError(Exception):
    """No method could settle the question within its budget."""


@lru_cache(8192)
def first_point(conditions: tuple[Expr, ...], box: Box, thorough: bool) -> Sizes | None:
    """A low point that satisfies the conditions, or None if there is none."""
    lowest = {dim: sizes[0] for dim, sizes in box}
    if all(condition.evaluate(lowest) for condition in conditions):
        return lowest
    try:
        return _first(conditions, box, _QUICK_BUDGET)
    except UndecidedError:
        if not thorough:
            raise
    from exportpipe.shapes.smt import solve

    decided, point = solve(conditions, dict(box))
    if decided:
        return point
    return _first(conditions, box, _FULL_BUDGET if _volume(dict(box)) < _FULL_BUDGET else 20 * _QUICK_BUDGET)


@lru_cache(256)
def count_points(conditions: tuple[Expr, ...], box: Box) -> int:
    pieces = _pieces(conditions, box, 4 * _QUICK_BUDGET)
    return sum(_volume(piece) if mask is None else int(mask.sum()) for piece, mask in pieces)


def all_points(conditions: tuple[Expr, ...], box: Box) -> Iterator[Sizes]:
    from exportpipe.shapes.grid import holds_on

    for piece, mask in _pieces(conditions, box, _FULL_BUDGET):
        for offset in (holds_on((), piece) if mask is None else mask).ravel().nonzero()[0]:
            yield _point_at(piece, int(offset))


def _first(conditions: tuple[Expr, ...], box: Box, budget: int) -> Sizes | None:
    for piece, mask in _pieces(conditions, box, budget):
        return _point_at(piece, 0 if mask is None else int(mask.argmax()))
    return None


def _point_at(piece: dict[str, range], offset: int) -> Sizes:
    point = {}
    for dim, sizes in reversed(piece.items()):
        offset, index = divmod(offset, len(sizes))
        point[dim] = sizes[index]
    return {dim: point[dim] for dim in piece}


def _pieces(conditions: tuple[Expr, ...], box: Box, budget: int) -> Iterator[tuple[dict[str, range], Any]]:
    """Boxes that hold solutions, low ones first, each with its mask, or None where every point is one."""
    pending = [(dict(box), conditions)]
    while pending:
        piece, open_conditions = pending.pop()
        budget -= _BOX_COST
        if budget < 0:
            raise UndecidedError
        limits = {dim: (sizes[0], sizes[-1]) for dim, sizes in piece.items()}
        verdicts = [bounds(condition, limits) for condition in open_conditions]
        if not all(possible for _, possible in verdicts):
            continue
        open_conditions = tuple(c for c, (certain, _) in zip(open_conditions, verdicts, strict=True) if not certain)
        if not open_conditions:
            yield piece, None
        elif (volume := _volume(piece)) <= _GRID_POINTS:
            from exportpipe.shapes.grid import holds_on

            budget -= volume
            if (mask := holds_on(open_conditions, piece)).any():
                yield piece, mask
        else:
            involved = [dim for dim in piece if any(dim in condition.names for condition in open_conditions)]
            widest = max([dim for dim in involved if len(piece[dim]) > 1] or piece, key=lambda dim: len(piece[dim]))
            sizes, half = piece[widest], len(piece[widest]) // 2
            pending += [({**piece, widest: part}, open_conditions) for part in (sizes[half:], sizes[:half])]


def _volume(box: dict[str, range]) -> int:
    return math.prod(map(len, box.values()))
