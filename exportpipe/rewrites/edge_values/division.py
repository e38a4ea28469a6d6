"""Rounded quotients and remainders. The usual forms go through a float quotient, which is off by one at times."""

from typing import Any

import torch

from exportpipe._upstream.names import aten
from exportpipe.rewrites.rewrite import rewrite


def _alike(x: torch.Tensor, divisor: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Both as tensors of the result's dtype. The divisor may be a size."""
    if isinstance(divisor, torch.Tensor):
        dtype = torch.result_type(x, divisor)
        return x.to(dtype), divisor.to(dtype)
    dtype = torch.result_type(x, 1.0 if isinstance(divisor, float | torch.SymFloat) else 1)
    return x.to(dtype), torch.scalar_tensor(divisor, dtype=dtype, device=x.device)


def _has_the_other_sign(rest: torch.Tensor, divisor: torch.Tensor) -> torch.Tensor:
    return ((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0))


@rewrite(aten("remainder.Scalar"), aten("remainder.Tensor"), backends=["executorch", "onnx"])
def remainder(x: torch.Tensor, divisor: Any) -> Any:
    """ExecuTorch's has C's sign for integers, and the ONNX exporter's takes no size as a divisor."""
    x, divisor = _alike(x, divisor)
    if not x.is_floating_point():
        return x - aten("floor_divide")(x, divisor) * divisor
    rest = x.fmod(divisor)
    return torch.where(_has_the_other_sign(rest, divisor), rest + divisor, rest)


@rewrite(aten("floor_divide"), backends=["onnx"])
def floor_divide(x: torch.Tensor, divisor: Any) -> Any:
    """As Python does it: `1 // 0.1` is 9, although `1 / 0.1` is 10."""
    x, divisor = _alike(x, divisor)
    if not x.is_floating_point():
        return NotImplemented
    rest = x.fmod(divisor)
    whole = ((x - rest) / divisor).round() - _has_the_other_sign(rest, divisor).to(x.dtype)
    return torch.where(divisor == 0, x / divisor, whole)


@rewrite(aten("div.Tensor_mode"), aten("div.Scalar_mode"), backends=["onnx"])
def rounded_quotient(x: torch.Tensor, divisor: Any, *, rounding_mode: str | None = None) -> Any:
    x, divisor = _alike(x, divisor)
    if rounding_mode == "floor":
        return aten("floor_divide")(x, divisor)
    if rounding_mode is None or x.is_floating_point():
        return NotImplemented
    whole = aten("floor_divide")(x, divisor)
    return whole + ((whole < 0) & (whole * divisor != x)).to(x.dtype)
