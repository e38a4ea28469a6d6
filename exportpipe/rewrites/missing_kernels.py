"""Ops that a runtime has no kernel for, or a faulty one, in terms of ops that it has."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from exportpipe._upstream.names import assume, aten, scan_op
from exportpipe.rewrites.rewrite import Rewrite, rewrite
from exportpipe.rewrites.sizes import always, extent, per_axis, varies

# Up to this length, comparing all pairs is cheap enough, and orders ties as eager does.
_PAIRWISE_LIMIT = 2048
_BOTH = ["executorch", "onnx"]


def stable_order(x: torch.Tensor, descending: bool = False) -> torch.Tensor:
    """A stable argsort of the last axis, by counting the elements that come before each. NaN counts as infinity."""
    x = torch.where(x.isnan(), torch.inf, x) if x.is_floating_point() else x.long()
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


@rewrite(aten("sort.stable"), backends=_BOTH)
def stable_sort(x: torch.Tensor, *, stable: bool | None, dim: int = -1, descending: bool = False) -> Any:
    if not stable or x.ndim == 0 or extent(x.shape[dim])[1] <= _PAIRWISE_LIMIT:
        return sort.function(x, dim, descending)
    # A second sort puts each run of equal values in the order of their places.
    length = x.shape[dim]
    values, places = x.transpose(dim, -1).topk(length, largest=descending)
    previous = values.index_select(-1, (torch.arange(length, device=x.device) - 1).clamp(min=0))
    run = ((values != previous) & ((values == values) | (previous == previous))).long().cumsum(-1)
    places = places.gather(-1, (run * length + places).topk(length, largest=False)[1])
    return values.transpose(dim, -1).contiguous(), places.transpose(dim, -1).contiguous()


@rewrite(aten("median.dim"), backends=_BOTH)
def median(x: torch.Tensor, dim: int, keepdim: bool = False) -> Any:
    return kth_value.function(x, (x.shape[dim] + 1) // 2, dim, keepdim) if x.ndim else NotImplemented


@rewrite(aten("kthvalue"), backends=_BOTH)
def kth_value(x: torch.Tensor, k: Any, dim: int = -1, keepdim: bool = False) -> Any:
    if x.ndim == 0:
        return NotImplemented
    parts = [part.narrow(dim, k - 1, 1) for part in sort.function(x, dim)]
    return tuple(part.clone() if keepdim else part.squeeze(dim).clone() for part in parts)


@rewrite(aten("median"), backends=_BOTH)
def overall_median(x: torch.Tensor) -> Any:
    return median.function(x.flatten(), 0)[0]


@rewrite(aten("searchsorted.Tensor"), backends=_BOTH)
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


def _running(x: torch.Tensor, dim: int, combine: Callable[..., torch.Tensor], first: torch.Tensor) -> torch.Tensor:
    def step(so_far: torch.Tensor, item: torch.Tensor) -> list[torch.Tensor]:
        return [combined := combine(so_far, item), combined.clone()]

    return scan_op(step, [first], [x.movedim(dim, 0).contiguous()], ())[1].movedim(0, dim).contiguous()  # type: ignore[no-any-return]


@rewrite(aten("cumprod"), backends=_BOTH)
def cumprod(x: torch.Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Any:
    if x.ndim == 0 or dtype or not x.is_floating_point():
        return NotImplemented
    return _running(x, dim, torch.mul, x.new_ones(x.select(dim, 0).shape))


@rewrite(aten("cummax"), backends=["executorch"])
def cummax(x: torch.Tensor, dim: int) -> Any:
    lowest, places = (-x).cummin(dim)
    return -lowest, places


@rewrite(aten("cummax"), backends=["onnx"])
def cummax_by_scan(x: torch.Tensor, dim: int) -> Any:
    if x.ndim == 0:
        return NotImplemented
    best = _running(x, dim, torch.maximum, x.select(dim, 0).clone(memory_format=torch.contiguous_format))
    position = torch.arange(x.shape[dim], device=x.device).reshape(-1, *[1] * (x.ndim - 1 - dim % x.ndim))
    reached = torch.where(x == best, position, 0)
    return best, _running(reached, dim, torch.maximum, reached.new_zeros(reached.select(dim, 0).shape))


@rewrite(aten("bincount"), backends=["executorch"])
def bincount(x: torch.Tensor, weights: torch.Tensor | None = None, minlength: int = 0) -> Any:
    count: Any = torch.cat([x.long() + 1, x.new_full((1,), minlength, dtype=torch.int64)]).max().item()
    assume(count >= 0)
    weights = torch.ones_like(x, dtype=torch.int64) if weights is None else weights
    return weights.new_zeros(count).scatter_add(0, x.long(), weights)


def _runs(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """For a flat tensor: the value of each run of equal elements, each element's run, and the runs' lengths."""
    position = torch.arange(x.shape[0], device=x.device)
    starts = (position == 0) | (x != x.index_select(0, (position - 1).clamp(min=0)))
    run, first = starts.long().cumsum(0) - 1, starts.nonzero()[:, 0]
    return x.index_select(0, first), run, torch.zeros_like(first).scatter_add(0, run, torch.ones_like(run))


@rewrite(aten("unique_consecutive"), backends=_BOTH)
def unique_consecutive(x: torch.Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None) -> Any:
    if dim is not None:
        return NotImplemented
    values, run, lengths = _runs(x.flatten())
    return values, run.reshape(x.shape) if inverse else run.new_zeros(0), lengths if counts else run.new_zeros(0)


@rewrite(aten("_unique2"), backends=["executorch"])
def unique(x: torch.Tensor, ascending: bool = True, inverse: bool = False, counts: bool = False) -> Any:
    ordered, order = sort.function(x.flatten())
    values, run, lengths = _runs(ordered)
    places = torch.zeros_like(run).scatter(0, order, run).reshape(x.shape)
    return values, places if inverse or counts else run.new_zeros(0), lengths if counts else run.new_zeros(0)


@rewrite(aten("masked_select"), backends=["onnx"])
def masked_select(x: torch.Tensor, mask: torch.Tensor) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.flatten().index_select(0, mask.flatten().nonzero()[:, 0])


@rewrite(aten("scatter_reduce.two"), backends=["executorch"])
def scatter_reduce(
    x: torch.Tensor, dim: int, index: torch.Tensor, src: Any, reduce: str, *, include_self: bool = True
) -> Any:
    if x.ndim != index.ndim or x.ndim == 0 or reduce == "prod" or not x.is_floating_point():
        return NotImplemented
    src = src[tuple(slice(size) for size in index.shape)]
    hits = torch.zeros_like(x).scatter_add(dim, index, torch.ones_like(src))
    if reduce in ("sum", "mean"):
        total = (x if include_self else torch.zeros_like(x)).scatter_add(dim, index, src)
        reduced = total if reduce == "sum" else total / (hits + include_self).clamp(min=1)
    else:
        # Every source against every slot of the axis.
        sign, dim = 1 if reduce == "amax" else -1, dim % x.ndim
        slots = torch.arange(x.shape[dim], device=x.device).reshape(-1, *[1] * (x.ndim - dim))
        best = torch.where(index.unsqueeze(dim) == slots, sign * src.unsqueeze(dim), -torch.inf).amax(dim + 1)
        reduced = sign * (torch.maximum(best, sign * x) if include_self else best)
    return torch.where(hits > 0, reduced, x)


@rewrite(aten("remainder.Scalar"), aten("remainder.Tensor"), backends=_BOTH)
def integer_remainder(x: torch.Tensor, divisor: Any) -> Any:
    """ExecuTorch's has C's sign, and the ONNX exporter's takes no size as a divisor."""
    if x.is_floating_point() and not varies(divisor):
        return NotImplemented
    if isinstance(divisor, float) or (isinstance(divisor, torch.Tensor) and divisor.is_floating_point()):
        return NotImplemented
    return x - torch.div(x, divisor, rounding_mode="floor") * divisor


@rewrite(aten("split_with_sizes"), backends=["onnx", "aoti"])
def split_with_sizes(x: torch.Tensor, sizes: list[Any], dim: int = 0) -> Any:
    if not varies(*sizes):
        return NotImplemented
    return [x.narrow(dim, start, size) for start, size in zip(itertools.accumulate([0, *sizes]), sizes, strict=False)]


@rewrite(aten("split.Tensor"), backends=["onnx", "aoti"])
def split(x: torch.Tensor, size: Any, dim: int = 0) -> Any:
    if not varies(size, x.shape[dim]):
        return NotImplemented
    whole = max(int((x.shape[dim] + size - 1) // size), 1) - 1
    return split_with_sizes.function(x, [size] * whole + [x.shape[dim] - size * whole], dim)


@rewrite(aten("chunk"), backends=["onnx", "aoti"])
def chunk(x: torch.Tensor, count: int, dim: int = 0) -> Any:
    return x.split((x.shape[dim] + count - 1) // count, dim) if varies(x.shape[dim]) else NotImplemented


@rewrite(aten("unbind.int"), backends=["aoti"])
def unbind(x: torch.Tensor, dim: int = 0) -> Any:
    """Under a branch that fixes the size, which Inductor does not know of."""
    return [x.select(dim, index) for index in range(x.shape[dim])] if varies(x.shape[dim]) else NotImplemented


def _convolution(op: Any) -> Rewrite:
    """Inductor must know a convolution's sizes. Zeros up to the bound change nothing in the part that is kept."""

    def convolve(x: torch.Tensor, *rest: Any) -> Any:
        if not free_unbacked_symbols(x.shape) or math.inf in (extent(size)[1] for size in x.shape):
            return NotImplemented
        room: list[Any] = [extent(size)[1] - size if free_unbacked_symbols(size) else 0 for size in x.shape]
        result = op(F.pad(x, [amount for spare in reversed(room) for amount in (0, spare)]), *rest)
        for axis, size in enumerate(op(x, *rest).shape):
            result = result.narrow(axis, 0, size)
        return result.clone(memory_format=torch.contiguous_format)

    return rewrite(op, backends=["aoti"])(convolve)


conv1d, conv2d, conv3d = (_convolution(aten(f"conv{axes}d")) for axes in (1, 2, 3))


@rewrite(aten("pad"), backends=["aoti"])
def pad(x: torch.Tensor, amounts: list[Any], mode: str = "constant", value: float | None = None) -> Any:
    """Inductor's kernel reads from an empty input, and crashes."""
    if mode != "constant" or extent(x.numel())[0] > 0 or not all(always(amount >= 0) for amount in amounts):
        return NotImplemented
    for axis, ends in zip(reversed(range(x.ndim)), zip(amounts[::2], amounts[1::2], strict=True), strict=False):
        before, after = (x.new_full((*x.shape[:axis], end, *x.shape[axis + 1 :]), value or 0) for end in ends)
        x = torch.cat([before, x, after], axis)
    return x


@rewrite(aten("roll"), backends=_BOTH)
def roll(x: torch.Tensor, shifts: Any, dims: Any = ()) -> Any:
    if not dims or not varies(*shifts):
        return NotImplemented
    for shift, dim in zip(per_axis(shifts, len(dims)), dims, strict=True):
        x = x.index_select(dim, (torch.arange(x.shape[dim], device=x.device) - shift) % x.shape[dim])
    return x


@rewrite(aten("repeat_interleave.self_int"), backends=["onnx"])
def repeat_interleave(x: torch.Tensor, count: Any, dim: int | None = None, **_: Any) -> Any:
    if not varies(count):
        return NotImplemented
    x, axis = (x.flatten(), 0) if dim is None else (x, dim % x.ndim)
    return x.unsqueeze(axis + 1).expand(*x.shape[: axis + 1], count, *x.shape[axis + 1 :]).flatten(axis, axis + 1)


@rewrite(aten("cdist"), backends=["onnx"])
def distances(a: torch.Tensor, b: torch.Tensor, p: float = 2, _: Any = None) -> Any:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)


@rewrite(aten("pow.Tensor_Scalar"), backends=["onnx"])
def power(x: torch.Tensor, exponent: Any) -> Any:
    is_ours = varies(exponent) and x.is_floating_point()
    return x ** torch.scalar_tensor(exponent, dtype=x.dtype, device=x.device) if is_ours else NotImplemented


@rewrite(aten("embedding_bag.padding_idx"), backends=["executorch"])
def embedding_bag(
    table: torch.Tensor,
    indices: torch.Tensor,
    offsets: torch.Tensor,
    scaled: bool,
    mode: int,
    sparse: bool,
    weights: torch.Tensor | None,
    has_end: bool,
    padding: int | None,
) -> Any:
    """Modes 0 and 1 are the sum and the mean. The three results after the first only serve training."""
    if mode == 2:
        return NotImplemented
    bag = (torch.arange(indices.shape[0], device=table.device).unsqueeze(1) >= offsets).long().sum(1) - 1
    kept = (indices != (-1 if padding is None else padding)).to(table.dtype)
    rows = F.embedding(indices, table) * (kept if weights is None else kept * weights).unsqueeze(1)
    totals = table.new_zeros(offsets.shape[0], table.shape[1]).index_add(0, bag, rows)
    if mode == 1:
        totals = totals / kept.new_zeros(offsets.shape[0]).index_add(0, bag, kept).clamp(min=1).unsqueeze(1)
    return totals[: offsets.shape[0] - has_end].clone(), *(offsets.new_zeros(0) for _ in range(3))


@rewrite(aten("signbit"), backends=_BOTH)
def signbit(x: torch.Tensor) -> Any:
    """The reciprocal tells the two zeros apart."""
    return (x < 0) | (1 / x < 0) if x.is_floating_point() else x < 0


@rewrite(aten("copysign.Tensor"), backends=_BOTH)
def copysign(x: torch.Tensor, sign: Any) -> Any:
    if not isinstance(sign, torch.Tensor) or torch.result_type(x, sign) != x.dtype or not x.is_floating_point():
        return NotImplemented
    return torch.where(signbit.function(sign), -x.abs(), x.abs())


@rewrite(aten("atan2"), backends=["onnx"])
def angle(y: torch.Tensor, x: torch.Tensor) -> Any:
    """The exporter's form gives -pi for pi on the negative axis."""
    if not (y.is_floating_point() and x.is_floating_point()):
        return NotImplemented
    slope = torch.where(y == 0, y, y / x).atan()
    half_turn = torch.where(signbit.function(y), -math.pi, math.pi).to(slope.dtype)
    return torch.where(signbit.function(x), slope + half_turn, slope)


@rewrite(aten("log_sigmoid"), backends=["onnx"])
def log_sigmoid(x: torch.Tensor) -> Any:
    """The exporter's form takes the logarithm of a sigmoid that has underflowed."""
    return -F.softplus(-x)
