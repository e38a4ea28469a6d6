"""Arithmetic that a runtime lacks or gets wrong."""

import math
from typing import Any

import torch
import torch.nn.functional as F

from exportpipe._upstream.names import aten
from exportpipe.rewrites.rewrite import rewrite
from exportpipe.rewrites.sizes import varies


@rewrite(aten("cdist"), backends=["onnx"])
def distances(a: torch.Tensor, b: torch.Tensor, p: float = 2, _: Any = None) -> Any:
    wide = torch.promote_types(a.dtype, torch.float32)
    return torch.linalg.vector_norm(a.to(wide).unsqueeze(-2) - b.to(wide).unsqueeze(-3), p, -1).to(a.dtype)


def takes_roots(x: torch.Tensor) -> bool:
    """Whether eager does so for the exponents 0.5 and -0.5. They differ from C's `pow` at -0 and -inf."""
    return x.is_floating_point() and x.dtype is not torch.float16


@rewrite(aten("pow.Tensor_Scalar"), backends=["onnx"])
def power(x: torch.Tensor, exponent: Any) -> Any:
    if not varies(exponent) or not x.is_floating_point():
        return NotImplemented
    value = torch.scalar_tensor(exponent, dtype=x.dtype, device=x.device)
    if not takes_roots(x):
        return x**value
    return torch.where(value == 0.5, x.sqrt(), torch.where(value == -0.5, x.rsqrt(), x**value))


@rewrite(aten("signbit"), backends=["executorch", "onnx"])
def signbit(x: torch.Tensor) -> Any:
    """The reciprocal tells the two zeros apart."""
    return (x < 0) | (1 / x < 0) if x.is_floating_point() else x < 0


@rewrite(aten("copysign.Tensor"), backends=["executorch", "onnx"])
def copysign(x: torch.Tensor, sign: Any) -> Any:
    if not isinstance(sign, torch.Tensor) or torch.result_type(x, sign) != x.dtype or not x.is_floating_point():
        return NotImplemented
    return torch.where(signbit.function(sign), -x.abs(), x.abs())


@rewrite(aten("atan2"), backends=["onnx"])
def angle(y: torch.Tensor, x: torch.Tensor) -> Any:
    """The exporter's form gives -pi for pi on the negative axis."""
    if not (y.is_floating_point() and x.is_floating_point()):
        return NotImplemented
    slope = torch.where(y == 0, torch.where(x.isnan(), x, y * 0), y / x)
    slope = torch.where(x.isinf() & y.isinf(), x.sign() * y.sign(), slope).atan()
    half_turn = torch.where(signbit.function(y), -math.pi, math.pi).to(slope.dtype)
    return torch.where(signbit.function(x), slope + half_turn, slope)


@rewrite(aten("log_sigmoid"), backends=["onnx"])
def log_sigmoid(x: torch.Tensor) -> Any:
    """The exporter's form takes the logarithm of a sigmoid that has underflowed."""
    return -F.softplus(-x)
