"""Picks what to test. It depends on the config and the model, never on the machine. Imports no torch."""

import itertools
import math
from collections.abc import Iterable, Iterator

from exportpipe.config.spec import Method, Spec, TensorInput, flat_name, leaves, sizes_of
from exportpipe.findings import Audit, Captured
from exportpipe.problems import Problem, ProblemError
from exportpipe.shapes import sampling
from exportpipe.shapes.advice import advice_on_guard
from exportpipe.shapes.cover import Gap
from exportpipe.shapes.domain import Domain
from exportpipe.shapes.expr import Expr, Sizes, apply, describe
from exportpipe.shapes.search import UndecidedError
from exportpipe.validate.samples import FOR_ANY_DTYPE, FOR_FLOATS, NOT_FINITE, Sample

# In units of `Captured.work`: what one method's samples may cost together, and what any call costs.
_BUDGET = 1_000_000_000
_CALL = 400_000
_INTERIOR = (6, 64)
_MOST_INPUTS_VARIED_ALONE = 6
_FEWEST_EDGES = 4


def affordable(work: int) -> int:
    """How many shapes we are willing to test one by one."""
    return max(8, _BUDGET // (work + _CALL))


def is_exhaustive(domain: Domain, work: int) -> bool:
    return (count := domain.count()) is not None and count <= affordable(work)


def base_samples(spec: Spec, method: Method, captured: Captured | None) -> list[Sample]:
    """The samples that every target gets. Without a capture, those that do not depend on one."""
    domain, work = method.domain, captured.work if captured else _BUDGET
    chosen: dict[Sample, None] = {}

    def add(origin: str, points: Iterable[Sizes]) -> None:
        chosen.update((Sample(method.name, point, origin=origin), None) for point in points)

    own = [{dim: size for dim, size in shape.items() if dim in domain.names} for shape in spec.validation.shapes]
    add("declared", (sampling.typical(domain, shape) for shape in own if shape))
    add("opt", [usual := sampling.typical(domain)])
    add("corner", sampling.corners(domain))
    add("edge", sampling.near_zero(domain))
    add("edge", _where_an_axis_is_0_or_1(method))
    if captured and is_exhaustive(domain, work):
        add("all", domain.points())
    else:
        count = min(max(_BUDGET // (4 * work + _CALL), _INTERIOR[0]), _INTERIOR[1])
        add("interior", itertools.islice(sampling.interior(domain, spec.validation.seed), count))
        if captured:
            add("witness", audit_shapes(captured.audit, domain, work, [sample.dims for sample in chosen]))
    points = [sampling.smallest(domain), usual, *[sampling.largest(domain)] * (affordable(work) > 50)]
    for point, values in itertools.product(sampling.unique(points), _value_variants(method, captured)):
        if ":" not in values or point == usual:
            chosen[Sample(method.name, point, values, origin="values")] = None
    if captured and captured.data_dependent:
        # The memory plan is at its limit there.
        chosen |= {Sample(method.name, sampling.largest(domain), end, origin="values"): None for end in ("low", "high")}
    # Where the data matters, or shapes are few, more draws stand in for more shapes.
    wanted = min(24, affordable(work)) if method.samples or (captured and captured.data_dependent) else 0
    for draw in range(1, 1 + max(wanted, 2 - len(chosen))):
        chosen[Sample(method.name, points[draw % len(points)], draw=draw, origin="values")] = None
    return [*chosen, *(edge_samples(method, captured) if captured else ())]


def edge_samples(method: Method, captured: Captured) -> list[Sample]:
    """Each kind of edge value at one size, and at more for a cheap model."""
    tensors = {
        flat_name(p): leaf for p, leaf in leaves(method.inputs) if isinstance(leaf, TensorInput) and not leaf.fill
    }
    floats = [leaf for leaf in tensors.values() if "float" in leaf.dtype]
    kinds: list[tuple[str, ...]] = [FOR_ANY_DTYPE] if tensors else []
    kinds += [FOR_FLOATS] if floats else []
    kinds += [NOT_FINITE] if any(leaf.range is None for leaf in floats) else []
    ways = [way for turn in itertools.zip_longest(*kinds) for way in turn if way]
    point = cheap_point(method.domain, captured.work)
    room = calls_within_budget(method.domain, captured.work, point) // 8
    samples = [Sample(method.name, point, way, origin="values") for way in ways[: max(room, _FEWEST_EDGES)]]
    more = []
    if len(tensors) > 1:
        alone = itertools.product(["zeros", "large", "nan"], list(tensors)[:_MOST_INPUTS_VARIED_ALONE])
        more += [(point, f"{way}:{name}") for way, name in alone if way in ways]
    if affordable(captured.work) > 500:
        more += itertools.product([sampling.smallest(method.domain), sampling.largest(method.domain)], ways)
    samples += [Sample(method.name, dims, way, origin="values") for dims, way in more[: max(room - len(samples), 0)]]
    return list(dict.fromkeys(samples))


def cheap_point(domain: Domain, work: int) -> Sizes:
    """An ordinary size, or for a costly model a small one at which no axis has shrunk to a single element."""
    usual = sampling.example(domain)
    if calls_within_budget(domain, work, usual) > 500:
        return usual
    return sampling.nearest(domain, {dim.name: min(usual[dim.name], dim.sizes[0] + 5) for dim in domain.dims})


def calls_within_budget(domain: Domain, work: int, point: Sizes) -> int:
    """Takes the work to grow with each dim, from a hundredth that reading the weights costs at any size."""
    share = math.prod(point[dim.name] / max(dim.sizes[-1], 1) for dim in domain.dims)
    return _BUDGET // (int(work * max(share, 0.01)) + _CALL)


def audit_shapes(audit: Audit, domain: Domain, work: int, tested: list[Sizes]) -> list[Sizes]:
    """What an audit wants tested. Raises ProblemError if it left more sizes open than can be."""
    points = list(audit.witnesses)
    for gap in audit.gaps:
        if not is_exhaustive(gap.region, work):
            raise ProblemError(_open_gap(gap, domain))
        points += gap.region.points()
    for condition in audit.assumed[:200]:
        points += _missing_side(condition, domain, tested + points)
    return sampling.unique(points)


def _where_an_axis_is_0_or_1(method: Method) -> Iterator[Sizes]:
    for size in dict.fromkeys(size for _, leaf in leaves(method.inputs) for size in sizes_of(leaf) if size.args):
        for value in (0, 1):
            yield from _missing_side(apply("!=", size, value), method.domain, [sampling.example(method.domain)])


def _missing_side(condition: Expr, domain: Domain, tested: list[Sizes]) -> list[Sizes]:
    """A point for each truth value of the condition that no tested point gives it."""
    seen = {bool(condition.evaluate(point)) for point in tested}
    try:
        sides = [domain.where(condition if side else condition.negated()) for side in {True, False} - seen]
        return [sampling.example(side) for side in sides if side.find(thorough=False) is not None]
    except UndecidedError:
        return []


def _value_variants(method: Method, captured: Captured | None) -> list[str]:
    tensors = {flat_name(path): leaf for path, leaf in leaves(method.inputs) if isinstance(leaf, TensorInput)}
    on_data = bool(captured and captured.data_dependent)
    masks = [name for name, leaf in tensors.items() if leaf.fill == "padding_mask"]
    varied = [n for n, leaf in tensors.items() if leaf.range or (not leaf.fill and (on_data or leaf.dtype == "bool"))]
    varied += masks
    variants = ["low", "high"] * bool(varied) + ["one"] * on_data
    if len(varied) > 1:
        variants += [f"{end}:{name}" for name in varied[:_MOST_INPUTS_VARIED_ALONE] for end in ("low", "high")]
    return variants + ["empty_row:"] * bool(masks)


def _open_gap(gap: Gap, domain: Domain) -> Problem:
    guard, count = gap.cause, gap.region.count()
    if gap.point is None:
        message = f"cannot decide whether the guard `{guard.text}` holds for every legal size"
    else:
        others = f"{count - 1} other sizes" if count else "other sizes"
        message = f"the guard `{guard.text}` fails at {describe(gap.point)} and {others}, and no build there matched"
    message += ", and there are too many sizes to test each"
    return Problem("guard-undecided", message, guard.location, gap.point, advice_on_guard(guard, domain))
