"""Picks legal sizes: examples, corners and seeded interior points. The same on every machine."""

import itertools
import math
import random
from collections.abc import Iterable, Iterator, Mapping

from exportpipe.shapes.domain import Dim, Domain
from exportpipe.shapes.expr import Expr, Sizes, apply, name
from exportpipe.shapes.search import UndecidedError

_ALL_CORNERS_UP_TO = 4


def pinned(sizes: Mapping[str, int]) -> list[Expr]:
    return [apply("==", name(dim), size) for dim, size in sizes.items()]


def unique(points: Iterable[Sizes]) -> list[Sizes]:
    return list({tuple(sorted(point.items())): point for point in points}.values())


def nearest(domain: Domain, wanted: Mapping[str, int]) -> Sizes:
    """A legal point close to `wanted`, whose earlier dims count for more. The domain must not be empty."""
    if (exact := _try(domain, pinned(wanted))) is not None:
        return exact
    best = domain.find()
    assert best is not None
    settled: list[Expr] = []
    for dim, size in wanted.items():
        too_near, reach = -1, 0
        while too_near + 1 < (distance := abs(best[dim] - size)):
            reach = min(reach, (too_near + distance) // 2)
            window = [apply(">=", name(dim), size - reach), apply("<=", name(dim), size + reach)]
            if (found := _try(domain, settled + window)) is None:
                too_near, reach = reach, 4 * reach + 1
            else:
                best = found
        settled += pinned({dim: best[dim]})
    return best


def typical(domain: Domain, given: Mapping[str, int] | None = None) -> Sizes:
    """The `opt` sizes, with a moderate size for each dim that has none."""
    wanted = dict(given or {})
    for dim in sorted(domain.dims, key=lambda dim: dim.opt is None):
        if dim.opt is not None or dim.name not in domain.definitions:
            wanted.setdefault(dim.name, math.isqrt(max(dim.min, 1) * dim.max) if dim.opt is None else dim.opt)
    return nearest(domain, wanted)


def example(domain: Domain) -> Sizes:
    """A point near `opt` with nothing special about it, so that its trace is likely to be the general one."""
    usual, wanted = typical(domain), dict[str, int]()
    for dim in _free(domain):
        middle = (usual[dim.name] - dim.sizes.start) // dim.multiple_of
        ranks = {
            size: (
                size < 2,
                size in (dim.sizes[0], dim.sizes[-1]),
                size in wanted.values(),
                size // dim.multiple_of % 2 == 0,
                size // dim.multiple_of % 3 == 0,
                abs(size - usual[dim.name]),
            )
            for size in dim.sizes[max(0, middle - 4) : middle + 5]
        }
        wanted[dim.name] = min(ranks, key=ranks.__getitem__)
    return nearest(domain, wanted)


def smallest(domain: Domain) -> Sizes:
    return nearest(domain, {dim.name: dim.sizes[0] for dim in _free(domain)})


def largest(domain: Domain) -> Sizes:
    return nearest(domain, {dim.name: dim.sizes[-1] for dim in _free(domain)})


def corners(domain: Domain) -> list[Sizes]:
    """Every corner for a few dims; beyond that, each dim's two ends against the others' opposite ends."""
    dims = _free(domain)
    ends: Iterable[tuple[int, ...]] = itertools.product((0, -1), repeat=len(dims))
    if len(dims) > _ALL_CORNERS_UP_TO:
        lone = range(-1, len(dims))
        ends = [tuple(a if i == j else b for j in range(len(dims))) for i in lone for a, b in ((-1, 0), (0, -1))]
    points = []
    for corner in ends:
        wanted = [(dim.name, dim.sizes[end]) for dim, end in zip(dims, corner, strict=True)]
        points.append(point := nearest(domain, dict(wanted)))
        # A relation cuts this corner off: let each dim that gave way have its turn.
        points += [nearest(domain, {dim: size, **dict(wanted)}) for dim, size in wanted if point[dim] != size]
    return unique(points)


def near_zero(domain: Domain) -> list[Sizes]:
    """Sizes 0, 1 and 2 of each dim against typical sizes of the others."""
    edges = ({dim.name: size} for dim in domain.dims for size in (0, 1, 2) if size in dim.sizes)
    return unique(typical(domain, edge) for edge in edges)


def interior(domain: Domain, seed: int) -> Iterator[Sizes]:
    """Endless seeded points of mixed parity. Two in three favour small sizes, where edge cases are dense."""
    generator = random.Random(seed)  # only `random()` is promised to be stable across Python versions
    for turn in itertools.count():
        wanted = {}
        for position, dim in enumerate(_free(domain)):
            share, count = generator.random(), len(dim.sizes)
            index = int(share * count if turn % 3 == 2 else share**3 * count)
            index += (index + (turn >> position % 3)) % 2
            wanted[dim.name] = dim.sizes[min(index, count - 1)]
        yield nearest(domain, wanted)


def _free(domain: Domain) -> list[Dim]:
    return [dim for dim in domain.dims if dim.name not in domain.definitions]


def _try(domain: Domain, conditions: list[Expr]) -> Sizes | None:
    try:
        return domain.find(*conditions, thorough=False)
    except UndecidedError:
        return None
