"""Running products and maxima."""

from collections.abc import Callable
from typing import Any

import torch

from exportpipe._upstream.names import aten, scan_op
from exportpipe.rewrites.rewrite import rewrite
from exportpipe.rewrites.sizes import always


def running(x: torch.Tensor, dim: int, combine: Callable[..., torch.Tensor], first: torch.Tensor) -> torch.Tensor:
    def step(so_far: torch.Tensor, item: torch.Tensor) -> list[torch.Tensor]:
        return [combined := combine(so_far, item), combined.clone()]

    return scan_op(step, [first], [x.movedim(dim, 0).contiguous()], ())[1].movedim(0, dim).contiguous()  # type: ignore[no-any-return]


@rewrite(aten("cumprod"), backends=["executorch", "onnx"])
def cumprod(x: torch.Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Any:
    if x.ndim == 0 or always(x.numel() == 0) or dtype or not x.is_floating_point():
        return NotImplemented
    # As in eager, so that a product may pass through numbers that the dtype cannot hold.
    wide = x.float() if x.element_size() < 4 else x.double()
    return running(wide, dim, torch.mul, wide.new_ones(x.select(dim, 0).shape)).to(x.dtype)


@rewrite(aten("cummax"), backends=["executorch"])
def cummax(x: torch.Tensor, dim: int) -> Any:
    lowest, places = (-x).cummin(dim)
    return -lowest, places


@rewrite(aten("cummax"), backends=["onnx"])
def cummax_by_scan(x: torch.Tensor, dim: int) -> Any:
    if x.ndim == 0:
        return NotImplemented
    best = running(x, dim, torch.maximum, x.select(dim, 0).clone(memory_format=torch.contiguous_format))
    position = torch.arange(x.shape[dim], device=x.device).reshape(-1, *[1] * (x.ndim - 1 - dim % x.ndim))
    reached = torch.where((x == best) | (x != x), position, 0)
    return best, running(reached, dim, torch.maximum, reached.new_zeros(reached.select(dim, 0).shape))
