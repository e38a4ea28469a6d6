"""XNNPACK has no group norm, so a feature map would leave the delegate, be planned for, and come back."""

import math
from typing import Any

import torch

from exportpipe._upstream.names import aten
from exportpipe.rewrites.edge_values.norms import scaled_per_channel
from exportpipe.rewrites.rewrite import rewrite
from exportpipe.rewrites.sizes import varies


@rewrite(aten("group_norm"), backends=["xnnpack"], optimization=True)
def normalize(x: torch.Tensor, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any) -> Any:
    if x.dtype is not torch.float32 or x.ndim < 3 or sum(map(varies, x.shape)) > 1:
        return NotImplemented
    members = math.prod(x.shape[1:]) // groups
    rows = x.reshape(x.shape[0], groups, members)
    averaging = x.new_ones(x.shape[0], members, 1) / members
    centred = rows - rows.bmm(averaging)
    # The second pass takes out what a long sum lost to rounding.
    centred = centred - centred.bmm(averaging)
    x = (centred * ((centred * centred).bmm(averaging) + eps).rsqrt()).reshape(x.shape)
    return scaled_per_channel(x, weight, bias)
