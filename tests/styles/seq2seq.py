"""Torch's own Transformer, with a causal mask and a key padding mask."""

import math

from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(20, 8, padding_idx=0)
        self.transformer = nn.Transformer(8, 2, 1, 1, 16, batch_first=True)

    def forward(self, source, keep, target):
        causal = nn.Transformer.generate_square_subsequent_mask(target.size(1))
        padding = keep == 0
        return self.transformer(
            self.words(source) * math.sqrt(8),
            self.words(target),
            tgt_mask=causal,
            src_key_padding_mask=padding,
            memory_key_padding_mask=padding,
        )
