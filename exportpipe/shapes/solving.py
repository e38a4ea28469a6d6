"""Recovers dims from the sizes that inputs really have."""

from collections.abc import Mapping
from typing import Any

from exportpipe.shapes.domain import Domain
from exportpipe.shapes.expr import SCALAR, Expr, Operators


def solve_for_dims(domain: Domain, observed: Mapping[Expr, Any], operators: Operators = SCALAR) -> dict[str, Any]:
    """The dims that follow by undoing `+`, `-` and `*`. The sizes may be symbolic; nothing is verified."""
    dims: dict[str, Any] = {size.value: value for size, value in observed.items() if size.op == "name"}
    dims |= {dim.name: dim.sizes[0] for dim in domain.dims if len(dim.sizes) == 1 and dim.name not in dims}
    for _ in domain.dims:
        if len(dims) == len(domain.dims):
            break
        defined = [(size, dims[dim]) for dim, size in domain.definitions.items() if dim in dims]
        for size, value in [*observed.items(), *defined]:
            _undo(size, value, dims, operators)
        for dim, size in domain.definitions.items():
            if dim not in dims and size.names <= dims.keys():
                dims[dim] = size.evaluate(dims, operators)
    return dims


def _undo(size: Expr, value: Any, dims: dict[str, Any], operators: Operators) -> None:
    while size.op in ("+", "-", "*"):
        unknown = [side for side, operand in enumerate(size.args) if not operand.names <= dims.keys()]
        if len(unknown) != 1:
            return
        other = size.args[1 - unknown[0]].evaluate(dims, operators)
        if size.op == "-" and unknown == [1]:
            value = operators["-"](other, value)
        else:
            value = operators[{"+": "-", "-": "+", "*": "//"}[size.op]](value, other)
        size = size.args[unknown[0]]
    if size.op == "name":
        dims.setdefault(size.value, value)
