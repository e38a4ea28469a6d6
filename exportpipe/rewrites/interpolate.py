"""Resampling, one axis at a time, with source positions computed at run time exactly as eager computes them.

Torch fixes a scale that comes from the input to the example's, and backends round source positions in their
own ways, so that at some sizes they pick a neighbouring element.
"""

from typing import Any

import torch
import torch.nn.functional as F

from exportpipe._upstream.exporting import is_made_of_weights
from exportpipe.rewrites.adaptive_pool import average, sum_of_windows
from exportpipe.rewrites.rewrite import rewrite
from exportpipe.rewrites.sizes import always, extent, per_axis, varies

_LINEAR = {"linear": 1, "bilinear": 2, "trilinear": 3}
# From a short axis, one product with a matrix of weights is quicker than four gathers. Its zeros would spread
# an input's NaN, so it is for weights alone, such as a table of positions.
_DENSE_UP_TO = 64


@rewrite(F.interpolate)
def interpolate(
    input: torch.Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    axes, sizes = input.ndim - 2, input.shape[2:]
    given = per_axis(scale_factor if size is None else size, axes)
    is_plain = (size is None) != (scale_factor is None) and len(given) == axes and input.is_floating_point()
    if not is_plain or any(isinstance(value, torch.Tensor) for value in given) or not varies(*sizes, *given):
        return NotImplemented
    scales = given if size is None and not recompute_scale_factor else [None] * axes
    counts = given if size is not None else [_scaled(n, factor) for n, factor in zip(sizes, given, strict=True)]
    if mode == "area":
        return average(input, counts)
    # With corners aligned, torch's own form divides by the count less one, and branches where that is 0.
    may_be_single = align_corners and varies(*counts) and not all(always(count > 1) for count in counts)
    if _kernels_agree(mode, axes, given if size is None else None, antialias) and not may_be_single:
        return NotImplemented
    if mode not in ("nearest", "nearest-exact") and {**_LINEAR, "bicubic": 2}.get(mode) != axes:
        return NotImplemented
    is_weight, dtype = is_made_of_weights(input), input.dtype
    if input.element_size() < 4 and not mode.startswith("nearest"):
        input = input.float()
    for axis, (count, scale) in enumerate(zip(counts, scales, strict=True), 2):
        input = _resample(input, axis, count, scale, mode, bool(align_corners), antialias, is_weight)
    return input if input.dtype is dtype else input.to(dtype)


def _kernels_agree(mode: str, axes: int, factors: list[Any] | None, antialias: bool) -> bool:
    """Where every backend's own kernel gives eager's result at every size."""
    if axes != 2 or antialias:
        return False
    if factors is None:
        return mode == "bilinear"
    return mode in ("nearest", "bilinear") and not varies(*factors) and all(f in (2, 4, 8, 16) for f in factors)


def _scaled(size: Any, factor: Any) -> Any:
    numerator, denominator = (factor, None) if varies(factor) else float(factor).as_integer_ratio()
    if denominator and denominator <= 1024:
        return size * numerator // denominator
    return torch.sym_int(size * factor)


def _resample(
    x: torch.Tensor, axis: int, count: Any, scale: Any, mode: str, corners: bool, antialias: bool, is_weight: bool
) -> Any:
    size = x.shape[axis]
    dtype = torch.float64 if x.dtype is torch.float64 else torch.float32

    def number(value: Any, kind: torch.dtype = dtype) -> torch.Tensor:
        return torch.scalar_tensor(value, dtype=kind, device=x.device)

    def take(index: torch.Tensor) -> torch.Tensor:
        return x.index_select(axis, index.long().clamp(min=0).minimum(number(size - 1, torch.int64)))

    def along(weights: torch.Tensor) -> torch.Tensor:
        return weights.to(x.dtype).reshape(-1, *[1] * (x.ndim - 1 - axis))

    if corners:
        step = number(size - 1) / number(count - 1).clamp(min=1) * (number(count) > 1)
    else:
        step = number(size) / number(count) if scale is None else number(1 / scale, torch.float64).to(dtype)
    position = torch.arange(count, device=x.device).to(dtype)
    # Eager takes short cuts at equal and at doubled sizes, whatever the scale says.
    unchanged = number(count) == number(size)
    if mode.startswith("nearest"):
        if mode == "nearest" and x.ndim == 4:
            step = torch.where(unchanged, 1.0, torch.where(number(count) == number(2 * size), 0.5, step))
        return take((position + 0.5 * (mode == "nearest-exact")) * step)
    if antialias:
        widest = size // count + 2 if scale is None or varies(scale) else int(1 / scale) + 2
        members, inside, weights = _filter(position, step, size, widest, mode)
        return sum_of_windows(x, axis, members, inside, weights.to(x.dtype))
    source = position * step if corners else (position + 0.5) * step - 0.5
    if mode in _LINEAR:
        source = torch.where(unchanged, position, source.clamp(min=0))
        # Just below a whole number, `source + 1` would round up to the element after the next.
        first = source.floor()
        share = along(source - first)
        return take(first) * (1 - share) + take(first + 1) * share
    first = source.floor()
    if is_weight and extent(size)[1] <= _DENSE_UP_TO:
        taps = [first + tap for tap in (-1, 0, 1, 2)]
        members = torch.arange(size, device=x.device).to(dtype).unsqueeze(1)
        hits = [
            (members == tap.clamp(min=0).minimum(number(size - 1))) * _cubic((source - tap).abs(), -0.75)
            for tap in taps
        ]
        return (x.transpose(axis, -1) @ sum(hits[1:], hits[0]).to(x.dtype)).transpose(axis, -1).contiguous()
    return sum(take(first + tap) * along(_cubic((source - first - tap).abs(), -0.75)) for tap in (-1, 0, 1, 2))


def _cubic(distance: torch.Tensor, a: float) -> torch.Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return torch.where(distance <= 1, near, torch.where(distance < 2, far, 0.0))


def _filter(position: torch.Tensor, step: torch.Tensor, size: Any, widest: Any, mode: str) -> tuple[torch.Tensor, ...]:
    """For each output: the sources in reach, which of them eager reads, and their antialiasing weights.

    `widest` is more than the step.
    """
    reach, stretch = 2 if mode == "bicubic" else 1, step.clamp(min=1)
    centre = ((position + 0.5) * step).unsqueeze(1)
    members = (centre - reach * stretch + 0.5).clamp(min=0).long() + torch.arange(
        2 * reach * widest, device=step.device
    )
    inside = members < (centre + reach * stretch + 0.5).long().clamp(max=size)
    distance = ((members + 0.5 - centre) / stretch).abs()
    weights = inside * (_cubic(distance, -0.5) if mode == "bicubic" else (1 - distance).clamp(min=0))
    return members, inside, weights / weights.sum(1, keepdim=True)
