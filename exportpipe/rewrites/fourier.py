"""Short-time Fourier transforms as convolutions with a fixed basis. Torch's `istft` fixes the length."""

import math
from typing import Any

import torch
import torch.nn.functional as F

from exportpipe.rewrites.rewrite import rewrite
from exportpipe.rewrites.sizes import always, varies


def basis(size: int, bins: int, like: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The real and imaginary parts of the first `bins` rows of the DFT matrix."""
    turns = torch.arange(bins, device=like.device).unsqueeze(1) * torch.arange(size, device=like.device) % size
    angle = turns.double() * (-2 * math.pi) / size
    # The sine of pi is not quite 0, and its sign would decide the phase of a real bin.
    return angle.cos().to(like.dtype), torch.where(2 * turns % size == 0, 0, angle.sin()).to(like.dtype)


def inverse_weights(size: int, like: torch.Tensor) -> torch.Tensor:
    """Each bin of a one-sided spectrum but the outermost stands for two."""
    bins = torch.arange(size // 2 + 1, device=like.device).unsqueeze(1)
    return (2 - ((bins == 0) | (2 * bins == size)).to(like.dtype)) / size


def centred(window: torch.Tensor | None, size: int, length: int | None, like: torch.Tensor) -> torch.Tensor:
    window = like.new_ones(length or size) if window is None else window
    return F.pad(window, ((size - window.shape[0]) // 2, (size - window.shape[0] + 1) // 2))


def fitted(x: torch.Tensor, length: Any, start: int = 0) -> torch.Tensor:
    """This stretch of the last axis. Past the end come zeros."""
    if start == 0 and always(length == x.shape[-1]):
        return x
    return F.pad(x, (0, 1)).index_select(
        -1, torch.arange(start, start + length, device=x.device).clamp(max=x.shape[-1])
    )


@rewrite(torch.istft, torch.Tensor.istft)
def istft(
    input: torch.Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: torch.Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Any = None,
    return_complex: bool = False,
) -> Any:
    if return_complex or not varies(*input.shape, length) or input.shape[-2] != n_fft // 2 + 1:
        return NotImplemented
    parts, hop = torch.view_as_real(input), hop_length or n_fft // 4
    window = centred(window, n_fft, win_length, parts)
    kernel = torch.cat([part * inverse_weights(n_fft, parts) for part in basis(n_fft, n_fft // 2 + 1, parts)]) * window
    frames = torch.cat(parts.unbind(-1), -2).reshape(-1, kernel.shape[0], input.shape[-1])
    wave = F.conv_transpose1d(frames, kernel.unsqueeze(1) * n_fft ** (0.5 * normalized), stride=hop)
    envelope = F.conv_transpose1d(parts.new_ones(1, 1, input.shape[-1]), window.square().view(1, 1, -1), stride=hop)
    start = n_fft // 2 * center
    length = wave.shape[-1] - 2 * start if length is None else length
    return fitted(wave / envelope.clamp(min=1e-11), length, start).reshape(*input.shape[:-2], length)
