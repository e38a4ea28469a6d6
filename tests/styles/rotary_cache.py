"""Rotary embeddings whose table is rebuilt when a longer input arrives."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rate", 1 / 100 ** (torch.arange(0, 8, 2) / 8))
        self.cached_length, self.table = 0, None

    def forward(self, x):
        length = x.size(1)
        if length > self.cached_length:
            self.cached_length = length
            angles = torch.outer(torch.arange(length).float(), self.rate)
            self.table = torch.polar(torch.ones_like(angles), angles)
        pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
        return torch.view_as_real(pairs * self.table[:length]).flatten(2)
