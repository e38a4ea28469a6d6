"""Python computes `int(n * 0.29)` in double precision. The exporter uses single, and is off by one at some sizes."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir
import torch
from onnxscript import opset18 as op
from torch.fx import Node

from exportpipe._upstream.names import SYM_SQRT
from exportpipe.rewrites.graph_edits import value

_DOUBLE, _INT64 = onnx_ir.DataType.DOUBLE, onnx_ir.DataType.INT64


def _floor_divide(a: Any, b: Any) -> Any:
    """As Python does it: `1 // 0.1` is 9, although `1 / 0.1` is 10."""
    return op.Round(op.Div(op.Sub(a, _modulo(a, b)), b))


def _modulo(a: Any, b: Any) -> Any:
    rest = op.Mod(a, b, fmod=1)
    return op.Where(op.Less(op.Mul(rest, b), _constant(0)), op.Add(rest, b), rest)


def _constant(number: float) -> Any:
    return op.Constant(value=onnx_ir.tensor(float(number), dtype=_DOUBLE))


_FORMS: dict[Any, Callable[..., Any]] = {
    operator.add: op.Add,
    operator.sub: op.Sub,
    operator.mul: op.Mul,
    operator.truediv: op.Div,
    operator.floordiv: _floor_divide,
    operator.mod: _modulo,
    operator.pow: op.Pow,
    operator.neg: op.Neg,
    operator.abs: op.Abs,
    operator.lt: op.Less,
    operator.le: op.LessOrEqual,
    operator.gt: op.Greater,
    operator.ge: op.GreaterOrEqual,
    operator.eq: op.Equal,
    operator.ne: lambda a, b: op.Not(op.Equal(a, b)),
    torch.sym_float: op.Identity,
    torch.sym_min: op.Min,
    torch.sym_max: op.Max,
    SYM_SQRT: op.Sqrt,
    math.floor: op.Floor,
    math.ceil: op.Ceil,
    round: op.Round,
    # The cast to an integer truncates.
    math.trunc: op.Identity,
    torch.sym_int: op.Identity,
}


def ends_float_arithmetic(node: Node) -> bool:
    """Whether the node makes an integer or a truth of floats."""
    return node.target in _FORMS and not _is_float(node) and any(map(_is_float, node.args))


def in_double_precision(node: Node) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Let the node do all of its float arithmetic in one new target. Returns that target and its ONNX form."""
    sources: list[Node] = []

    def formula(argument: Any) -> Any:
        if not isinstance(argument, Node):
            return argument
        if argument is node or (argument.target in _FORMS and argument.target is not round and _is_float(argument)):
            return argument.target, [formula(inner) for inner in argument.args if inner is not None]
        sources.append(argument)
        return None, len(sources) - 1

    def build(step: Any, inputs: Sequence[Any]) -> Any:
        if not isinstance(step, tuple):
            return _constant(step)
        target, operands = step
        return (
            _FORMS[target](*(build(o, inputs) for o in operands)) if target else op.Cast(inputs[operands], to=_DOUBLE)
        )

    def float_arithmetic(inputs: Sequence[Any]) -> Any:
        return known

    def translation(inputs: Sequence[onnx_ir.Value]) -> Any:
        result = build(steps, inputs)
        return result if isinstance(known, bool | torch.SymBool) else op.Cast(result, to=_INT64)

    known, steps = value(node), formula(node)
    node.target, node.args = float_arithmetic, (sources,)
    return float_arithmetic, translation


def _is_float(argument: Any) -> bool:
    return isinstance(value(argument), float | torch.SymFloat)
