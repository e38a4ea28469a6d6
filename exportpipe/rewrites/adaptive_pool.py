"""Adaptive pooling's windows follow from the sizes. Backends compute them once, from the example."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from exportpipe.rewrites.rewrite import Rewrite, rewrite
from exportpipe.rewrites.sizes import always, per_axis, varies


def _windows(size: Any, count: Any, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    position = torch.arange(count, device=device).unsqueeze(1)
    return position * size // count, ((position + 1) * size + (count - 1)) // count


def sum_of_windows(
    x: torch.Tensor, axis: int, position: torch.Tensor, inside: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    """The others are windows by members. A product with one matrix of weights would spread NaN through its zeros."""
    inside, weights = (part.reshape(*part.shape, *[1] * (x.ndim - 1 - axis)) for part in (inside, weights))
    members = x.index_select(axis, position.clamp(max=x.shape[axis] - 1).flatten()).unflatten(axis, position.shape)
    return torch.where(inside, members * weights, 0).sum(axis + 1)


def average(x: torch.Tensor, counts: list[Any]) -> torch.Tensor:
    if whole := [axis for axis, count in enumerate(counts, -len(counts)) if always(count == 1)]:
        x = x.mean(whole, keepdim=True)
    for axis, count in enumerate(counts, -len(counts)):
        if not always(count == x.shape[axis]):
            size = x.shape[axis]
            start, end = _windows(size, count, x.device)
            position = start + torch.arange((size + count - 1) // count + 1, device=x.device)
            x = sum_of_windows(x, axis % x.ndim, position, position < end, 1 / (end - start).to(x.dtype))
    return x


def _maximum(x: torch.Tensor, counts: list[Any]) -> tuple[torch.Tensor, torch.Tensor]:
    spatial = x.shape[-len(counts) :]
    indices = torch.arange(math.prod(spatial), device=x.device)
    indices = indices.reshape(spatial).expand(x.shape)
    # Innermost axis first, so that ties go to the first element in memory order, as in eager.
    for axis in range(x.ndim - 1, x.ndim - 1 - len(counts), -1):
        size, count = x.shape[axis], counts[axis - x.ndim]
        start, end = _windows(size, count, x.device)
        widest = size if always(count == 1) else (size + count - 1) // count + 1
        members = torch.minimum(start + torch.arange(widest, device=x.device), end - 1).flatten()
        x, indices = (tensor.index_select(axis, members).unflatten(axis, (count, widest)) for tensor in (x, indices))
        best = x.argmax(axis + 1, keepdim=True)
        x, indices = x.amax(axis + 1), indices.gather(axis + 1, best).squeeze(axis + 1)
    return x, indices


def _rule(axes: int, pool: Callable[[torch.Tensor, list[Any]], Any], *functions: Any) -> Rewrite:
    def apply(input: torch.Tensor, output_size: Any, return_indices: bool = True) -> Any:
        sizes = input.shape[-axes:]
        counts = [
            size if count is None else count for size, count in zip(sizes, per_axis(output_size, axes), strict=False)
        ]
        is_mean = pool is average and not varies(*counts) and set(counts) == {1}
        if is_mean or not varies(*sizes, *counts) or len(counts) != axes or not input.is_floating_point():
            return NotImplemented
        result = pool(input, counts)
        return result if return_indices or pool is average else result[0]

    return rewrite(*functions)(apply)


average_1d = _rule(1, average, F.adaptive_avg_pool1d)
average_2d = _rule(2, average, F.adaptive_avg_pool2d)
average_3d = _rule(3, average, F.adaptive_avg_pool3d)
maximum_1d = _rule(1, _maximum, F.adaptive_max_pool1d, F.adaptive_max_pool1d_with_indices, torch.adaptive_max_pool1d)
maximum_2d = _rule(2, _maximum, F.adaptive_max_pool2d, F.adaptive_max_pool2d_with_indices)
maximum_3d = _rule(3, _maximum, F.adaptive_max_pool3d, F.adaptive_max_pool3d_with_indices)
