"""Exponentials, logarithms and roots, in forms that neither overflow nor lose a small result."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from exportpipe._upstream import programs
from exportpipe._upstream.names import aten
from exportpipe.rewrites.graph_edits import insert
from exportpipe.rewrites.missing_kernels.arithmetic import takes_roots
from exportpipe.rewrites.missing_kernels.running import running
from exportpipe.rewrites.rewrite import rewrite
from exportpipe.rewrites.sizes import always


@rewrite(aten("log1p"), backends=["onnx"])
def log1p(x: torch.Tensor) -> Any:
    """The quotient makes up for what `1 + x` rounds away."""
    if not x.is_floating_point():
        return NotImplemented
    near_one = 1 + x
    return torch.where((near_one == 1) | (x == torch.inf), x, near_one.log() * (x / (near_one - 1)))


@rewrite(aten("expm1"), backends=["onnx"])
def expm1(x: torch.Tensor) -> Any:
    return (
        torch.where(x.abs() < 1, (x / 2).tanh() * (x.exp() + 1), x.exp() - 1)
        if x.is_floating_point()
        else NotImplemented
    )


def _log_of_sum(a: torch.Tensor, b: torch.Tensor, unit: float = 1) -> torch.Tensor:
    """`unit` is the natural logarithm of the base."""
    gap = torch.where(a == b, 0, (a - b).abs())
    return torch.maximum(a, b) + (gap * -unit).exp().log1p() / unit


@rewrite(aten("logaddexp"), backends=["executorch", "onnx"])
def logaddexp(a: torch.Tensor, b: torch.Tensor) -> Any:
    return _log_of_sum(a, b) if a.is_floating_point() else NotImplemented


@rewrite(aten("logaddexp2"), backends=["executorch", "onnx"])
def logaddexp2(a: torch.Tensor, b: torch.Tensor) -> Any:
    return _log_of_sum(a, b, math.log(2)) if a.is_floating_point() else NotImplemented


@rewrite(aten("logcumsumexp"), backends=["executorch", "onnx"])
def logcumsumexp(x: torch.Tensor, dim: int) -> Any:
    if not x.is_floating_point() or not x.ndim or not always(x.shape[dim] > 0):
        return NotImplemented
    return running(x, dim, _log_of_sum, x.new_full(x.select(dim, 0).shape, -torch.inf))


@rewrite(aten("rsqrt"), backends=["xnnpack"])
def rsqrt(x: torch.Tensor) -> Any:
    """XNNPACK's gives NaN at 0."""
    return x.new_ones(()) / x.sqrt() if x.dtype is torch.float32 else NotImplemented


@rewrite(aten("pow.Tensor_Scalar"), backends=["executorch", "onnx"])
def power(x: torch.Tensor, exponent: Any) -> Any:
    """Eager takes roots, and keeps integers out of floats."""
    if type(exponent) is float and abs(exponent) == 0.5 and takes_roots(x):
        return x.sqrt() if exponent > 0 else x.rsqrt()
    if type(exponent) is int and 2 <= exponent <= 8 and x.dtype is torch.int64:
        return math.prod([x] * (exponent - 1), start=x)
    return NotImplemented


def exact_sigmoids(program: ExportedProgram) -> Iterator[Node]:
    """ONNX Runtime's is right only to 1e-7 of 1. That does for a gate, but not under a logarithm or a division."""
    for node in programs.all_nodes(program):
        if node.target is aten("sigmoid") and any(user.target is not aten("mul.Tensor") for user in node.users):
            falling = insert(node, aten("exp"), insert(node, aten("neg"), node.args[0]))
            programs.replace_node(
                program, node, insert(node, aten("reciprocal"), insert(node, aten("add.Tensor"), falling, 1))
            )
            yield node
