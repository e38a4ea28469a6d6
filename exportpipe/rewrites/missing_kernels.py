"""Ops that a runtime has no kernel for, in terms of ops that it has."""

from typing import Any

import torch

from exportpipe._upstream.names import aten
from exportpipe.rewrites.rewrite import rewrite
from exportpipe.rewrites.sizes import extent

# Up to this length, comparing all pairs is cheap enough, and orders ties as eager does.
_PAIRWISE_LIMIT = 2048


def stable_order(x: torch.Tensor, descending: bool = False) -> torch.Tensor:
    """A stable argsort of the last axis, by counting the elements that come before each. NaN counts as infinity."""
    x = x.nan_to_num(torch.inf, torch.inf, -torch.inf) if x.is_floating_point() else x.long()
    position = torch.arange(x.shape[-1], device=x.device)
    ours, theirs = x.unsqueeze(-1), x.unsqueeze(-2)
    before = (theirs > ours if descending else theirs < ours) | ((theirs == ours) & (position < position.unsqueeze(1)))
    rank = before.long().sum(-1)
    return torch.zeros_like(rank).scatter(-1, rank, position.expand(x.shape))


@rewrite(aten("sort"), backends=["executorch"])
def sort(x: torch.Tensor, dim: int = -1, descending: bool = False) -> Any:
    if x.ndim == 0:
        return NotImplemented
    if extent(x.shape[dim])[1] > _PAIRWISE_LIMIT:
        return tuple(x.topk(x.shape[dim], dim, largest=descending))
    order = stable_order(x.transpose(dim, -1), descending).transpose(dim, -1).contiguous()
    return x.gather(dim, order), order


@rewrite(aten("sort.stable"), backends=["executorch", "onnx"])
def stable_sort(x: torch.Tensor, *, stable: bool | None, dim: int = -1, descending: bool = False) -> Any:
    is_exact = not stable or (x.ndim > 0 and extent(x.shape[dim])[1] <= _PAIRWISE_LIMIT)
    return sort.function(x, dim, descending) if is_exact else NotImplemented
