"""ExecuTorch computes `%` on sizes with C's sign, and both it and the `.pt2` format lack some operators."""

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from exportpipe._upstream.names import SYM_SQRT, aten
from exportpipe._upstream.programs import all_nodes
from exportpipe.rewrites.graph_edits import insert, value
from exportpipe.rewrites.sizes import always

type Call = Callable[..., Node]


def _modulo(call: Call, a: Any, b: Any) -> Node | None:
    if always(value(a) >= 0) and always(value(b) > 0):
        return None
    return call(operator.sub, a, call(operator.mul, call(operator.floordiv, a, b), b))


def _power(call: Call, base: Any, exponent: Any) -> Node:
    if exponent in range(2, 9):
        result = base
        for _ in range(int(exponent) - 1):
            result = call(operator.mul, result, base)
        return result  # type: ignore[no-any-return]
    return _on_tensors("pow.Tensor_Tensor", call, base, exponent)


def _on_tensors(op: str, call: Call, *numbers: Any) -> Node:
    operands = [call(aten("scalar_tensor"), number, dtype=torch.float64) for number in numbers]
    return call(aten("_local_scalar_dense"), call(aten(op), *operands))


def _extreme(op: str, call: Call, *numbers: Any) -> Node | None:
    has_floats = any(isinstance(value(number), float | torch.SymFloat) for number in numbers)
    return _on_tensors(op, call, *numbers) if has_floats else None


def _rounded(sign: int, call: Call, number: Any) -> Node:
    """Towards zero, and one further where that fell short."""
    whole = call(math.trunc, number)
    is_short = call(operator.gt if sign > 0 else operator.lt, number, whole)
    return call(torch.sym_ite, is_short, call(operator.add, whole, sign), whole)


def _nearest(call: Call, number: Any, digits: int | None = None) -> Node | None:
    """A half goes to the even side, as in Python."""
    if digits is not None:
        return None
    below = _rounded(-1, call, number)
    rest = call(operator.sub, number, below)
    is_odd = call(operator.eq, call(operator.mod, below, 2), 1)
    is_up = call(operator.or_, call(operator.gt, rest, 0.5), call(operator.and_, call(operator.eq, rest, 0.5), is_odd))
    return call(torch.sym_ite, is_up, call(operator.add, below, 1), below)


type Replacements = dict[Any, Callable[..., Node | None]]
FOR_PT2: Replacements = {math.ceil: partial(_rounded, 1), math.floor: partial(_rounded, -1), round: _nearest}
FOR_EXECUTORCH: Replacements = {
    operator.mod: _modulo,
    operator.pow: _power,
    torch.sym_min: partial(_extreme, "minimum"),
    torch.sym_max: partial(_extreme, "maximum"),
    SYM_SQRT: lambda call, a: _power(call, a, 0.5),
    operator.ne: lambda call, a, b: call(torch.sym_not, call(operator.eq, a, b)),
    operator.and_: lambda call, a, b: call(torch.sym_ite, a, b, a),
    operator.or_: lambda call, a, b: call(torch.sym_ite, a, a, b),
    operator.abs: lambda call, a: call(torch.sym_max, a, call(operator.neg, a)),
    math.floor: lambda call, a: call(operator.neg, call(math.ceil, call(operator.neg, a))),
}


def apply(program: ExportedProgram, replacements: Replacements) -> Iterator[Node]:
    for node in all_nodes(program):
        if node.target in replacements and (new := replacements[node.target](partial(insert, node), *node.args)):
            new.meta["val"] = node.meta["val"]
            node.replace_all_uses_with(new)
            yield node
