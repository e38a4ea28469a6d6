"""The default decomposition leaves several ops on attention-sized tensors outside the delegate."""

from typing import Any

import torch

from exportpipe._upstream.names import aten
from exportpipe.rewrites.masked_attention import plain_attention
from exportpipe.rewrites.rewrite import rewrite


@rewrite(aten("scaled_dot_product_attention"), backends=["xnnpack"], optimization=True)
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
    if dropout_p or (is_causal and attn_mask is not None):
        return NotImplemented
    if is_causal:
        rows, columns = (torch.arange(part.shape[-2], device=query.device) for part in (query, key))
        attn_mask = columns <= rows.unsqueeze(1)
    return plain_attention(query, key, value, attn_mask, scale, enable_gqa)
