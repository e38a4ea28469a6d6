"""Pooling takes its window, stride and padding as plain numbers, so a size there is fixed. Gathering is not."""

import math
from typing import Any

import torch
import torch.nn.functional as F

from exportpipe.rewrites.rewrite import Rewrite, rewrite
from exportpipe.rewrites.sizes import always, per_axis, varies


def gathered_windows(
    x: torch.Tensor, axis: int, size: Any, step: Any, padding: Any = 0, gap: Any = 1, ceil_mode: bool = False
) -> Any:
    """The axis as windows by members, with the members last, and each member's position before padding."""
    length = x.shape[axis]
    count = (length + 2 * padding - gap * (size - 1) - 1 + (step - 1 if ceil_mode else 0)) // step + 1
    if ceil_mode:
        # The last window must start inside the input.
        count = torch.sym_min(count, (length + padding - 1) // step + 1)
    starts = torch.arange(count, device=x.device).unsqueeze(1) * step - padding
    position = starts + torch.arange(size, device=x.device) * gap
    members = x.index_select(axis, position.clamp(0, length - 1).flatten()).unflatten(axis, (count, size))
    return members.movedim(axis + 1, -1), position.reshape(count, *[1] * (x.ndim - 1 - axis), size)


def _per_axis(axes: int, kernel: Any, stride: Any, *others: Any) -> list[tuple[Any, ...]] | None:
    """None where all are plain numbers."""
    is_given = stride is not None and not (isinstance(stride, list | tuple) and not stride)
    options = [per_axis(option, axes) for option in (kernel, stride if is_given else kernel, *others)]
    return list(zip(*options, strict=True)) if varies(*(value for option in options for value in option)) else None


def _is_whole_axis(length: Any, size: Any, padding: Any, gap: Any = 1) -> bool:
    return all(map(always, (size == length, padding == 0, gap == 1)))


def _average(axes: int) -> Rewrite:
    def pool(
        input: torch.Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Any:
        if not (options := _per_axis(axes, kernel_size, stride, padding)) or not input.is_floating_point():
            return NotImplemented
        for axis, (size, step, pad) in enumerate(options, input.ndim - axes):
            if _is_whole_axis(length := input.shape[axis], size, pad):
                input = input.sum(axis, keepdim=True) if divisor_override else input.mean(axis, keepdim=True)
                continue
            members, position = gathered_windows(input, axis, size, step, pad, 1, ceil_mode)
            inside = (position >= 0) & (position < length)
            input = torch.where(inside, members, 0).sum(-1)
            if not divisor_override:
                input = input / (position < length + pad if count_include_pad else inside).to(input.dtype).sum(-1)
        return input / divisor_override if divisor_override else input

    return rewrite(getattr(F, f"avg_pool{axes}d"))(pool)


def _maximum(axes: int, with_indices: bool = False) -> Rewrite:
    def pool(
        input: torch.Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        if not (options := _per_axis(axes, kernel_size, stride, padding, dilation)):
            return NotImplemented
        lowest = -math.inf if input.is_floating_point() else torch.iinfo(input.dtype).min
        places = None
        if return_indices or with_indices:
            places = torch.arange(math.prod(input.shape[-axes:]), device=input.device)
            places = places.view(input.shape[-axes:]).expand(input.shape)
        # The last axis first, so that a tie goes to the first place, as in eager.
        for axis, (size, step, pad, gap) in reversed([*enumerate(options, input.ndim - axes)]):
            if places is None and _is_whole_axis(input.shape[axis], size, pad, gap):
                input = input.amax(axis, keepdim=True)
                continue
            members, position = gathered_windows(input, axis, size, step, pad, gap, ceil_mode)
            members = torch.where((position >= 0) & (position < input.shape[axis]), members, lowest)
            if places is not None:
                places = gathered_windows(places, axis, size, step, pad, gap, ceil_mode)[0]
                places = places.gather(-1, members.argmax(-1, keepdim=True)).squeeze(-1)
            input = members.amax(-1)
        return input if places is None else (input, places)

    name = f"max_pool{axes}d"
    spellings = [getattr(F, f"{name}_with_indices")] if with_indices else [getattr(F, name), getattr(torch, name)]
    return rewrite(*spellings)(pool)


def _power(axes: int, average: Rewrite) -> Rewrite:
    def pool(
        input: torch.Tensor, norm_type: float, kernel_size: Any, stride: Any = None, ceil_mode: bool = False
    ) -> Any:
        if not _per_axis(axes, kernel_size, stride) or not 0 < norm_type < math.inf or not input.is_floating_point():
            return NotImplemented
        mean = average.function(input.pow(norm_type), kernel_size, stride, 0, ceil_mode)
        return (mean * math.prod(per_axis(kernel_size, axes))).pow(1 / norm_type)

    return rewrite(getattr(F, f"lp_pool{axes}d"))(pool)


avg_1d, avg_2d, avg_3d = map(_average, (1, 2, 3))
lp_1d, lp_2d, lp_3d = map(_power, (1, 2, 3), (avg_1d, avg_2d, avg_3d), strict=True)
max_1d, max_2d, max_3d = map(_maximum, (1, 2, 3))
indexed_1d, indexed_2d, indexed_3d = (_maximum(axes, with_indices=True) for axes in (1, 2, 3))
