"""In eager, NaN wins every maximum and minimum. Other kernels pass over it."""

from typing import Any

import torch

from exportpipe._upstream.names import aten
from exportpipe.rewrites.activations import is_raw
from exportpipe.rewrites.rewrite import Rewrite, rewrite


def _gaps(x: torch.Tensor, dims: Any, keepdim: bool) -> torch.Tensor:
    return x.isnan().float().sum(dims, keepdim) > 0


def _extreme(name: str) -> Rewrite:
    def reduce(x: torch.Tensor, dims: Any = (), keepdim: bool = False) -> Any:
        if not x.is_floating_point() or not x.ndim:
            return NotImplemented
        dims = list(dims) or list(range(x.ndim))
        return torch.where(_gaps(x, dims, keepdim), torch.nan, aten(f"a{name}")(x, dims, keepdim))

    return rewrite(aten(f"a{name}"), backends=["onnx"])(reduce)


def _place(name: str) -> Rewrite:
    def find(x: torch.Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        if not x.is_floating_point() or not x.ndim:
            return NotImplemented
        first_gap = x.isnan().int().argmax(dim, keepdim)
        return torch.where(_gaps(x, dim, keepdim), first_gap, aten(f"arg{name}")(x, dim, keepdim))

    return rewrite(aten(f"arg{name}"), backends=["onnx"])(find)


def _with_place(name: str) -> Rewrite:
    def both(x: torch.Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        if not x.is_floating_point() or not x.ndim:
            return NotImplemented
        if dim is None:
            return aten(f"a{name}")(x)
        return aten(f"a{name}")(x, [dim], keepdim), aten(f"arg{name}")(x, dim, keepdim)

    return rewrite(aten(name), aten(f"{name}.dim"), backends=["onnx"])(both)


amax, amin = map(_extreme, ("max", "min"))
argmax, argmin = map(_place, ("max", "min"))
maximum, minimum = map(_with_place, ("max", "min"))


@rewrite(aten("linalg_vector_norm"), backends=["onnx"])
def largest_magnitude(
    x: torch.Tensor, order: float = 2, dims: Any = None, keepdim: bool = False, **options: Any
) -> Any:
    if abs(order) != torch.inf or options.get("dtype") or not x.is_floating_point():
        return NotImplemented
    return aten("amax" if order > 0 else "amin")(x.abs(), dims or [], keepdim)


def _max_pool(name: str, backends: list[str], raw_only: bool) -> Rewrite:
    def pool(x: torch.Tensor, *options: Any) -> Any:
        if not x.is_floating_point() or (raw_only and not is_raw(x)):
            return NotImplemented
        gaps, *gap_places = _as_tuple(aten(name)(x.isnan().to(x.dtype), *options))
        values, *places = _as_tuple(aten(name)(x, *options))
        values = torch.where(gaps > 0, torch.nan, values)
        return (values, torch.where(gaps > 0, gap_places[0], places[0])) if places else values

    return rewrite(aten(name), backends=backends)(pool)


def _as_tuple(result: Any) -> tuple[torch.Tensor, ...]:
    return (result,) if isinstance(result, torch.Tensor) else tuple(result)


_POOLS = ("max_pool2d", "max_pool2d_with_indices")
# Between layers, the second pool would leave XNNPACK and cost up to 40%. Activations in int8 hold no NaN.
raw_pool, raw_pool_with_places = (_max_pool(name, ["xnnpack", "coreml", "vulkan"], raw_only=True) for name in _POOLS)
any_pool, any_pool_with_places = (_max_pool(name, ["portable", "onnx_in_floats"], raw_only=False) for name in _POOLS)


@rewrite(aten("sign"), backends=["executorch", "onnx"])
def sign(x: torch.Tensor) -> Any:
    """Eager gives 0 for NaN."""
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype) if x.is_floating_point() else NotImplemented


@rewrite(aten("clamp"), backends=["onnx"])
def clamp(x: torch.Tensor, low: Any = None, high: Any = None) -> Any:
    """ONNX takes the largest finite number for a bound that is left out, and so clips infinity."""
    if not x.is_floating_point() or (low is None) == (high is None):
        return NotImplemented
    return x.clamp(-torch.inf, high * 1.0) if low is None else x.clamp(low * 1.0, torch.inf)


@rewrite(aten("clamp_min"), backends=["onnx"])
def clamp_below(x: torch.Tensor, low: Any) -> Any:
    return clamp.function(x, low)


@rewrite(aten("clamp_max"), backends=["onnx"])
def clamp_above(x: torch.Tensor, high: Any) -> Any:
    return clamp.function(x, None, high)
