"""Finds the sizes that a model takes, given only a way to try one. Imports no torch."""

import bisect
from collections.abc import Callable
from typing import NamedTuple

_LARGEST_STEP = 128


class Limits(NamedTuple):
    """The sizes `low`, `low + step` and so on. `high` is None where no upper limit showed."""

    low: int
    high: int | None
    step: int


def find_limits(accepts: Callable[[int], bool], known: int, can_try: Callable[[int], bool]) -> Limits | None:
    """None if the model takes no size near `known` but that. `can_try` says whether a size is cheap enough."""
    steps = (s for s in range(1, _LARGEST_STEP + 1) for sign in (1, -1) if _takes_run(accepts, known, sign * s))
    if (step := next(steps, None)) is None:
        return None
    below = range(known % step or step, known + 1, step)
    low = below[bisect.bisect_left(below, True, key=accepts)]
    return Limits(low, greatest(accepts, known, step, can_try), step)


def greatest(accepts: Callable[[int], bool], known: int, step: int, can_try: Callable[[int], bool]) -> int | None:
    while can_try(larger := known + max(known // step, 1) * step):
        if not accepts(larger):
            between = range(known, larger, step)
            return between[bisect.bisect_left(between, True, key=lambda size: not accepts(size)) - 1]
        known = larger
    return None


def _takes_run(accepts: Callable[[int], bool], known: int, step: int) -> bool:
    """Several in a row, since a model that halves sizes may take one neighbour by luck."""
    sizes = [size for size in range(known + step, known + 5 * step, step) if size >= 1]
    return bool(sizes) and all(map(accepts, sizes))
