"""ExecuTorch's group norm takes the variance as a difference of squares, which cancels on bright, flat input."""

from typing import Any

import torch

from exportpipe._upstream.names import aten
from exportpipe.rewrites.rewrite import rewrite


@rewrite(aten("native_group_norm"), backends=["executorch"])
def group_norm(
    x: torch.Tensor, weight: Any, bias: Any, batch: Any, channels: Any, area: Any, groups: int, eps: float
) -> Any:
    rows = x.reshape(batch, groups, channels // groups * area).to(torch.promote_types(x.dtype, torch.float32))
    mean = rows.mean(2, keepdim=True)
    centred = rows - mean
    # The second pass takes out what a long sum lost to rounding.
    centred = centred - centred.mean(2, keepdim=True)
    scale = ((centred * centred).mean(2, keepdim=True) + eps).rsqrt()
    return scaled_per_channel((centred * scale).reshape(x.shape), weight, bias).to(x.dtype), *(
        part.squeeze(2).to(x.dtype) for part in (mean, scale)
    )


def scaled_per_channel(x: torch.Tensor, weight: Any, bias: Any) -> torch.Tensor:
    per_channel = [-1, *[1] * (x.ndim - 2)]
    x = x if weight is None else x * weight.reshape(per_channel)
    return x if bias is None else x + bias.reshape(per_channel)
