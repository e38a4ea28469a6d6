"""Reads `dims`, `relations` and the sizes under `validation`."""

from exportpipe.config.document import Key
from exportpipe.config.reading import Reading
from exportpipe.problems import near_miss
from exportpipe.shapes.domain import Dim, Domain
from exportpipe.shapes.expr import Sizes
from exportpipe.shapes.parse import parse_condition
from exportpipe.shapes.sampling import pinned
from exportpipe.shapes.search import UndecidedError


def read_domain(reading: Reading) -> Domain:
    """The dims and relations that are sound. It is never empty."""
    domain = Domain(tuple(dim for key in reading.children(("dims",)) if (dim := _read_dim(reading, key))))
    for key in reading.children(("relations",)):
        relation = reading.expression(key, parse_condition)
        if relation is None or not relation.names <= set(domain.names):
            continue
        try:
            if domain.linked_to(relation.names).find(relation) is None:
                others = " and the relations above it" * bool(domain.relations)
                reading.fault(key, f"no size satisfies `{relation}` within the dims' bounds{others}")
            else:
                domain = domain.where(relation)
        except UndecidedError:
            reading.fault(key, f"cannot tell whether any size satisfies `{relation}`; write it more simply")
    opt = {dim.name: dim.opt for dim in domain.dims if dim.opt is not None}
    if reason := _why_illegal(domain, opt):
        culprit = next((dim for dim in opt if dim in reason), next(iter(opt)))
        reading.fault(("dims", culprit, "opt"), f"the `opt` sizes are not legal: {reason}")
    return domain


def read_sizes(reading: Reading, key: Key, domain: Domain) -> Sizes:
    sizes = {}
    for child in reading.children(key):
        if (dim := str(child[-1])) not in reading.dim_names:
            reading.fault(child, f"unknown dim `{dim}`{near_miss(dim, reading.dim_names)}")
        elif dim in domain.names and reading.get(child) is not None:
            sizes[dim] = int(reading.get(child))
    if reason := _why_illegal(domain, sizes):
        reading.fault(key, f"the shape is outside the contract: {reason}")
    return sizes


def _why_illegal(domain: Domain, sizes: Sizes) -> str | None:
    if reason := domain.violation(sizes):
        return reason
    try:
        return None if domain.find(*pinned(sizes)) is not None else "no size of the other dims meets the relations"
    except UndecidedError:
        return "cannot tell whether the other dims can meet the relations; give their sizes too"


def _read_dim(reading: Reading, key: Key) -> Dim | None:
    if str(key[-1]) in ("min", "max", "result"):
        reading.fault(key, "this name has a meaning in expressions; choose another")
    elif reading.get(key) is None:
        reading.fault(key, "needs `min` and `max`")
    low, high, step = reading.get((*key, "min")), reading.get((*key, "max")), reading.get((*key, "multiple_of"), 1)
    if low is None or high is None:
        return None
    dim = Dim(str(key[-1]), int(low), int(high), int(step))
    if not dim.sizes:
        reason = f"`min` {low} is above `max` {high}" if low > high else f"no multiple of {step} in {low} to {high}"
        reading.fault(key, reason)
        return None
    opt = reading.get((*key, "opt"))
    if opt is not None and (violation := Domain((dim,)).violation({dim.name: opt})):
        reading.fault((*key, "opt"), f"`opt` must be a legal size: {violation}")
        return dim
    return Dim(dim.name, dim.min, dim.max, dim.multiple_of, None if opt is None else int(opt))
