"""`x[mask] = value` goes through the list of hits, whose length only the data decides. `where` needs no list."""

from typing import Any

import torch

from exportpipe._upstream.names import aten
from exportpipe.rewrites.rewrite import rewrite
from exportpipe.rewrites.sizes import always


@rewrite(aten("index_put"))
def put(x: torch.Tensor, indices: list[Any], values: torch.Tensor, accumulate: bool = False) -> Any:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) != 1 or given[0][1].dtype is not torch.bool or given[0][1].ndim == 0:
        return NotImplemented
    first, mask = given[0]
    trailing = x.ndim - first - mask.ndim
    values = values.to(x.device)
    spread = mask.reshape(*mask.shape, *[1] * trailing)
    if values.ndim > trailing:
        # One row of values per hit: each element takes the row numbered by the hits before it.
        hits = values.ndim - trailing - 1
        rows = torch.cat([values, values.new_zeros(*values.shape[:hits], 1, *values.shape[hits + 1 :])], hits)
        number = (mask.flatten().long().cumsum(0) - 1).clamp(min=0)
        number = (
            number * 0
            if always(values.shape[hits] == 1)
            else number.clamp(max=torch.sym_max(values.shape[hits] - 1, 0))
        )
        values = rows.index_select(hits, number).unflatten(hits, mask.shape)
    return torch.where(spread, x + values if accumulate else values, x)


@rewrite(aten("index_put_"))
def put_in_place(x: torch.Tensor, *arguments: Any) -> Any:
    result = put.function(x, *arguments)
    return result if result is NotImplemented else x.copy_(result)
