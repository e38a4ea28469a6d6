"""Some arguments take plain numbers only, so passing a size there fixes it to the example's."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from exportpipe._upstream.names import aten
from exportpipe.rewrites.pool_window import gathered_windows
from exportpipe.rewrites.rewrite import Rewrite, rewrite
from exportpipe.rewrites.sizes import per_axis, varies


@rewrite(F.pad)
def pad_value(input: torch.Tensor, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    if mode != "constant" or not varies(value):
        return NotImplemented
    inside = F.pad(torch.ones_like(input, dtype=torch.int32), pad) > 0
    return torch.where(inside, F.pad(input, pad), torch.scalar_tensor(value, dtype=input.dtype, device=input.device))


@rewrite(F.one_hot)
def one_hot(input: torch.Tensor, num_classes: Any = -1) -> Any:
    return (
        (input.unsqueeze(-1) == torch.arange(num_classes, device=input.device)).long()
        if varies(num_classes)
        else NotImplemented
    )


@rewrite(torch.linspace)
def linspace(start: Any, end: Any, steps: Any, *, dtype: Any = None, device: Any = None) -> Any:
    if not varies(start, end, steps) or not (dtype is None or dtype.is_floating_point):
        return NotImplemented
    position = torch.arange(steps, device=device).double()
    share = position / torch.scalar_tensor(steps - 1, dtype=torch.float64, device=device).clamp(min=1)
    return (share * (end - start) + start).to(dtype or torch.get_default_dtype())


@rewrite(torch.arange)
def arange(*ends: Any, **options: Any) -> Any:
    if len(ends) == 3 and any(isinstance(end, torch.SymFloat) for end in ends) and "out" not in options:
        # The length is rounded up in double precision, which a backend's own kernel may not use.
        start, end, step = ends
        position = torch.arange(math.ceil((end - start) / step), device=options.get("device")).double()
        return (position * step + start).to(options.get("dtype") or torch.get_default_dtype())
    if not any(isinstance(end, torch.Tensor) for end in ends):
        return NotImplemented
    return torch.arange(*(end.item() if isinstance(end, torch.Tensor) else end for end in ends), **options)


@rewrite(torch.Tensor.unfold)
def windows(input: torch.Tensor, dimension: int, size: Any, step: Any) -> Any:
    if not varies(size, step) or not input.ndim:
        return NotImplemented
    return gathered_windows(input, dimension % input.ndim, size, step)[0]


@rewrite(torch.logspace)
def logspace(start: Any, end: Any, steps: Any, base: float = 10.0, **options: Any) -> Any:
    exponents = linspace.function(start, end, steps, **options)
    return exponents if exponents is NotImplemented else torch.pow(base, exponents)


def _cosine_window(function: Callable[..., Any], *weights: float) -> Rewrite:
    def window(window_length: Any, periodic: bool = True, *shape: Any, dtype: Any = None, **options: Any) -> Any:
        if not varies(window_length) or shape or options.keys() - {"device"}:
            return NotImplemented
        length = torch.scalar_tensor(window_length, dtype=torch.float64, **options)
        angle = torch.arange(window_length, **options) * (2 * math.pi / (length - int(not periodic)).clamp(min=1))
        values = sum(weight * (turns * angle).cos() for turns, weight in enumerate(weights))
        return torch.where(length == 1, 1, values).to(dtype or torch.get_default_dtype())

    return rewrite(function)(window)


hann = _cosine_window(torch.hann_window, 0.5, -0.5)
hamming = _cosine_window(torch.hamming_window, 0.54, -0.46)
blackman = _cosine_window(torch.blackman_window, 0.42, -0.5, 0.08)


@rewrite(torch.tensor, torch.as_tensor)
def tensor_of_sizes(data: Any, dtype: Any = None, device: Any = None, **options: Any) -> Any:
    numbers = _numbers_in(data)
    if not all(isinstance(n, int | float | torch.SymInt | torch.SymFloat) for n in numbers) or not varies(*numbers):
        return NotImplemented
    has_floats = any(isinstance(number, float | torch.SymFloat) for number in numbers)
    dtype = dtype or (torch.get_default_dtype() if has_floats else torch.int64)

    def build(part: Any) -> torch.Tensor:
        if isinstance(part, list | tuple):
            return torch.stack([*map(build, part)])
        return torch.scalar_tensor(part, dtype=dtype, device=device)

    return build(data)


def _numbers_in(data: Any) -> list[Any]:
    return [number for part in data for number in _numbers_in(part)] if isinstance(data, list | tuple) else [data]


@rewrite(torch.Tensor.new_tensor)
def new_tensor_of_sizes(like: torch.Tensor, data: Any, *, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    return tensor_of_sizes.function(data, dtype or like.dtype, device or like.device)


@rewrite(F.affine_grid, torch.affine_grid_generator)
def affine_grid(theta: torch.Tensor, size: Any, align_corners: bool | None = None) -> Any:
    if not varies(*size):
        return NotImplemented
    *weights, grid = theta.reshape(theta.shape[0], *[1] * len(size[2:]), *theta.shape[1:]).unbind(-1)
    for column, length in enumerate(reversed(size[2:])):
        centres = torch.arange(length, dtype=theta.dtype, device=theta.device) * 2 + 1 - length
        span = torch.scalar_tensor(length - bool(align_corners), dtype=theta.dtype, device=theta.device).clamp(min=1)
        grid = grid + (centres / span).reshape(length, *[1] * (column + 1)) * weights[column]
    return grid


@rewrite(torch.Tensor.fill_diagonal_)
def fill_diagonal(input: torch.Tensor, fill_value: Any, wrap: bool = False) -> Any:
    if wrap or input.ndim != 2 or not varies(*input.shape):
        return NotImplemented
    rows, columns = (torch.arange(size, device=input.device) for size in input.shape)
    return input.masked_fill_(rows.unsqueeze(1) == columns, fill_value)


def _transposed_convolution(axes: int) -> Rewrite:
    """`output_size=` turns into an output padding. The most that is allowed only adds a tail, which is cut off."""
    op = aten(("conv_transpose1d", "conv_transpose2d.input", "conv_transpose3d.input")[axes - 1])

    def convolve(
        x: torch.Tensor, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, tail: Any = None, *rest: Any
    ) -> Any:
        if tail is None or not varies(*per_axis(tail, axes)):
            return NotImplemented
        gaps = per_axis(rest[1] if rest[1:] else 1, axes)
        most = [max(step, gap) - 1 for step, gap in zip(per_axis(stride, axes), gaps, strict=True)]
        result = op(x, weight, bias, stride, padding, most, *rest)
        for axis, (wanted, given) in enumerate(zip(per_axis(tail, axes), most, strict=True), -axes):
            result = result.narrow(axis, 0, result.shape[axis] - given + wanted)
        return result.clone(memory_format=torch.contiguous_format)

    return rewrite(op)(convolve)


transposed_1d, transposed_2d, transposed_3d = map(_transposed_convolution, (1, 2, 3))
