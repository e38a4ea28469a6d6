"""ONNX forms of size arithmetic that the exporter gets wrong or lacks."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from onnxscript import opset18 as op
from torch.export import ExportedProgram

from exportpipe._upstream.names import SYM_SQRT
from exportpipe._upstream.programs import all_nodes
from exportpipe.backends.base import Lowering
from exportpipe.backends.onnx.float_sizes import ends_float_arithmetic, in_double_precision
from exportpipe.rewrites.graph_edits import value
from exportpipe.rewrites.sizes import always


def _floor_divide(self: Any, other: Any) -> Any:
    """The exporter's rounds towards zero."""
    return op.Div(op.Sub(self, op.Mod(self, other)), other)


def translations(program: ExportedProgram, job: Lowering) -> dict[Any, Callable[..., Any]]:
    if not job.rewriter.allows("size_arithmetic"):
        return {}
    divisions = [node for node in all_nodes(program) if node.target is operator.floordiv]
    signed = [node for node in divisions if not all(always(value(operand) >= 0) for operand in node.args)]
    rounded = list(filter(ends_float_arithmetic, all_nodes(program)))
    job.note("size_arithmetic", signed + rounded)
    return {
        **dict(map(in_double_precision, rounded)),
        operator.floordiv: _floor_divide,
        torch.sym_int: lambda self: op.Cast(self, to=7),
        SYM_SQRT: lambda self: op.Sqrt(op.Cast(self, to=1)),
        torch.sym_ite: lambda test, a, b: op.Where(test, a, b),
    }
