"""Packing makes every size depend on the data. We leave the rows padded, and carry the lengths beside them."""

from typing import Any, NamedTuple

import torch

from exportpipe._upstream.names import PACK, UNPACK, WeakIdKeyDictionary, assume
from exportpipe.rewrites.recurrent import CELLS, run_layers
from exportpipe.rewrites.rewrite import Rewrite, rewrite


class _Packing(NamedTuple):
    lengths: torch.Tensor
    time: Any
    batch: Any

    def live(self, device: torch.device) -> torch.Tensor:
        return (torch.arange(self.time).unsqueeze(1) < self.lengths).to(device)


_packings = WeakIdKeyDictionary()


@rewrite(PACK)
def pack(input: torch.Tensor, lengths: torch.Tensor, batch_first: bool) -> Any:
    padded = input.transpose(0, 1) if batch_first else input
    longest: Any = lengths.max().item()
    assume(longest >= 1)
    assume(longest <= padded.shape[0])
    packing = _Packing(lengths, *padded.shape[:2])
    batch_sizes = (torch.arange(longest).unsqueeze(1) < lengths).sum(1)
    _packings[batch_sizes] = packing
    return padded.flatten(0, 1), batch_sizes


@rewrite(torch.Tensor.__getitem__)
def largest_batch(batch_sizes: torch.Tensor, index: Any) -> Any:
    is_asked = batch_sizes in _packings and isinstance(index, int) and index == 0
    return _packings[batch_sizes].batch if is_asked else NotImplemented


@rewrite(UNPACK)
def unpack(data: torch.Tensor, batch_sizes: torch.Tensor, batch_first: bool, padding: float, length: Any) -> Any:
    if (packing := _packings.get(batch_sizes)) is None:
        return NotImplemented
    rows = data.unflatten(0, (packing.time, packing.batch))
    live = packing.live(data.device).reshape(packing.time, packing.batch, *[1] * (data.ndim - 1))
    rows = torch.cat([torch.where(live, rows, padding), rows.new_full((1, *rows.shape[1:]), padding)])
    rows = rows.index_select(0, torch.arange(length, device=data.device).clamp(max=packing.time))
    return rows.transpose(0, 1) if batch_first else rows, packing.lengths.clone()


def _over_packed(kind: str) -> Rewrite:
    def run(data: torch.Tensor, batch_sizes: Any, *rest: Any) -> Any:
        if not isinstance(batch_sizes, torch.Tensor) or (packing := _packings.get(batch_sizes)) is None:
            return NotImplemented
        initial, weights, biased, layers, _, _, both = rest
        rows, live = data.unflatten(0, (packing.time, packing.batch)), packing.live(data.device).unsqueeze(2)
        output, *finals = run_layers(kind, rows, initial, weights, biased, layers, both, live)
        return output.flatten(0, 1), *finals

    return rewrite(getattr(torch, kind))(run)


lstm, gru, rnn_tanh, rnn_relu = map(_over_packed, CELLS)
