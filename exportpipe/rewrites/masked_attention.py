"""Eager gives zeros for a query whose keys are all masked. Other runtimes give NaN, or a mean of the values."""

from typing import Any

import torch

from exportpipe._upstream.names import aten
from exportpipe.rewrites.rewrite import rewrite


def additive_mask(mask: torch.Tensor, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
    """The mask as a bias that leaves no row fully masked, and a factor that is 0 for the rows that were."""
    if mask.dtype is torch.bool:
        # Arithmetic, unlike `where`, runs in a delegate. Half the lowest number leaves room for the scores.
        seen = mask.to(dtype)
        return (1 - seen) * (torch.finfo(dtype).min / 2), seen.amax(-1, keepdim=True)
    live = mask.amax(-1, keepdim=True) != -torch.inf
    return torch.where(live, mask, 0.0), live.to(dtype)


@rewrite(aten("scaled_dot_product_attention"), backends=["onnx", "tensorrt"])
def attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if attn_mask is None or dropout_p or is_causal:
        return NotImplemented
    return plain_attention(query, key, value, attn_mask, scale, enable_gqa)


def plain_attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None, scale: Any, grouped: bool
) -> torch.Tensor:
    if query.element_size() < 4:
        # Eager computes the scores in float32. In half precision, large ones lose their order or overflow.
        mask = mask.float() if mask is not None and mask.is_floating_point() else mask
        return plain_attention(query.float(), key.float(), value.float(), mask, scale, grouped).to(query.dtype)
    if grouped and key.shape[-3] != query.shape[-3]:
        key, value = (part.repeat_interleave(query.shape[-3] // part.shape[-3], -3) for part in (key, value))
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    scores = (query if scale == 1 else query * scale) @ key.transpose(-1, -2)
    if mask is None:
        return scores.softmax(-1) @ value
    bias, live = additive_mask(mask, query.dtype)
    return (scores + bias).softmax(-1) @ value * live
