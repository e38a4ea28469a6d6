"""Sorting, and the ops that are built on an order."""

import math
from typing import Any

import torch

from exportpipe._upstream import previous_pair
from exportpipe._upstream.names import aten
from exportpipe.rewrites.rewrite import rewrite
from exportpipe.rewrites.sizes import extent

# Up to this length, comparing all pairs is cheap enough, and orders ties as eager does.
_PAIRWISE_LIMIT = 2048


def _is_short(x: torch.Tensor, dim: int) -> bool:
    return extent(x.shape[dim])[1] <= _PAIRWISE_LIMIT


def _is_less(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a < b) | (b.isnan() & ~a.isnan()) if a.is_floating_point() else a < b


def stable_order(x: torch.Tensor, descending: bool = False) -> torch.Tensor:
    """A stable argsort of the last axis, by counting the elements that come before each. NaN is the greatest."""
    x = x if x.is_floating_point() else x.long()
    position = torch.arange(x.shape[-1], device=x.device)
    ours, theirs = x.unsqueeze(-1), x.unsqueeze(-2)
    low, high = (ours, theirs) if descending else (theirs, ours)
    # Among equals the earlier comes first, so an earlier element need only be no greater.
    before = _is_less(low, high) | ((position < position.unsqueeze(1)) & ~_is_less(high, low))
    rank = before.long().sum(-1)
    return torch.zeros_like(rank).scatter(-1, rank, position.expand(x.shape))


@rewrite(*previous_pair.lacks_kernel(aten("sort")), backends=["executorch"])
def sort(x: torch.Tensor, dim: int = -1, descending: bool = False) -> Any:
    if x.ndim == 0:
        return NotImplemented
    if not _is_short(x, dim):
        return tuple(x.topk(x.shape[dim], dim, largest=descending))
    order = stable_order(x.transpose(dim, -1), descending).transpose(dim, -1).contiguous()
    return x.gather(dim, order), order


@rewrite(aten("sort.stable"), backends=["onnx"])
def stable_sort(x: torch.Tensor, *, stable: bool | None, dim: int = -1, descending: bool = False) -> Any:
    if not stable or x.ndim == 0 or _is_short(x, dim):
        return sort.function(x, dim, descending)
    # A second sort puts each run of equal values in the order of their places.
    length = x.shape[dim]
    values, places = x.transpose(dim, -1).topk(length, largest=descending)
    previous = values.index_select(-1, (torch.arange(length, device=x.device) - 1).clamp(min=0))
    run = ((values != previous) & ((values == values) | (previous == previous))).long().cumsum(-1)
    places = places.gather(-1, (run * length + places).topk(length, largest=False)[1])
    return values.transpose(dim, -1).contiguous(), places.transpose(dim, -1).contiguous()


stable_sort_on_executorch = rewrite(*previous_pair.lacks_kernel(aten("sort.stable")), backends=["executorch"])(
    stable_sort.function
)


@rewrite(aten("sort"), aten("sort.stable"), backends=["executorch"])
def ties_in_order(x: torch.Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False) -> Any:
    """Eager keeps equal elements in order nearly always, even unasked."""
    return NotImplemented if stable else aten("sort.stable")(x, stable=True, dim=dim, descending=descending)


@rewrite(aten("median.dim"), backends=["executorch", "onnx"])
def median(x: torch.Tensor, dim: int, keepdim: bool = False) -> Any:
    if x.ndim == 0:
        return NotImplemented
    middle, place = kth_value.function(x, (x.shape[dim] + 1) // 2, dim, keepdim)
    if not x.is_floating_point():
        return middle, place
    has_gap, first_gap = x.isnan().long().max(dim, keepdim)
    return torch.where(has_gap > 0, torch.nan, middle), torch.where(has_gap > 0, first_gap, place)


@rewrite(aten("kthvalue"), backends=["executorch", "onnx"])
def kth_value(x: torch.Tensor, k: Any, dim: int = -1, keepdim: bool = False) -> Any:
    if x.ndim == 0:
        return NotImplemented
    parts = [part.narrow(dim, k - 1, 1) for part in x.sort(dim=dim, stable=_is_short(x, dim))]
    return tuple(part.clone() if keepdim else part.squeeze(dim).clone() for part in parts)


@rewrite(aten("median"), backends=["executorch", "onnx"])
def overall_median(x: torch.Tensor) -> Any:
    return median.function(x.flatten(), 0)[0]


@rewrite(aten("searchsorted.Tensor"), backends=["executorch", "onnx"])
def search_sorted(ordered: torch.Tensor, x: torch.Tensor, *, out_int32: bool = False, **options: Any) -> Any:
    """A binary search, with as many steps as the longest sequence needs."""
    length = ordered.shape[-1]
    fewest, most = extent(length)
    if options.get("sorter") is not None or fewest < 1 or most == math.inf:
        return NotImplemented
    wanted = x.flatten() if ordered.ndim == 1 else x
    is_right = options.get("right") or options.get("side") == "right"
    count = torch.zeros_like(wanted, dtype=torch.int64)
    for bit in reversed(range(int(most).bit_length())):
        further = count + (1 << bit)
        probe = ordered.gather(-1, (further - 1).clamp(max=length - 1))
        count = torch.where((further <= length) & ~(probe > wanted if is_right else probe >= wanted), further, count)
    return count.reshape(x.shape).to(torch.int32 if out_int32 else torch.int64)


@rewrite(aten("bucketize.Tensor"), backends=["executorch"])
def bucketize(x: torch.Tensor, boundaries: torch.Tensor, **options: Any) -> Any:
    """Torch's decomposition puts NaN into the first bucket, and eager into the last."""
    return search_sorted.function(boundaries, x, **options)


def _runs(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """For a flat tensor: the value of each run of equal elements, each element's run, and the runs' lengths."""
    position = torch.arange(x.shape[0], device=x.device)
    starts = (position == 0) | (x != x.index_select(0, (position - 1).clamp(min=0)))
    run, first = starts.long().cumsum(0) - 1, starts.nonzero()[:, 0]
    return x.index_select(0, first), run, torch.zeros_like(first).scatter_add(0, run, torch.ones_like(run))


@rewrite(aten("unique_consecutive"), backends=["executorch", "onnx"])
def unique_consecutive(x: torch.Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None) -> Any:
    if dim is not None:
        return NotImplemented
    values, run, lengths = _runs(x.flatten())
    return values, run.reshape(x.shape) if inverse else run.new_zeros(0), lengths if counts else run.new_zeros(0)


@rewrite(aten("_unique2"), backends=["executorch"])
def unique(x: torch.Tensor, ascending: bool = True, inverse: bool = False, counts: bool = False) -> Any:
    ordered, order = x.flatten().sort()
    values, run, lengths = _runs(ordered)
    places = torch.zeros_like(run).scatter(0, order, run).reshape(x.shape)
    return values, places if inverse or counts else run.new_zeros(0), lengths if counts else run.new_zeros(0)
