"""A classifier on raw waveforms: a long first filter, then max pooling at every stage."""

import torch
import torch.nn.functional as F
from torch import nn


class AudioNet(nn.Module):
    def __init__(self, pool: int = 3, classes: int = 10) -> None:
        super().__init__()
        self.pool = pool
        self.filters = nn.Conv1d(1, 8, kernel_size=251, stride=10)
        self.blocks = nn.ModuleList(nn.Sequential(nn.Conv1d(8, 8, 5), nn.BatchNorm1d(8)) for _ in range(2))
        self.head = nn.Linear(8, classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = F.max_pool1d(self.filters(x).abs(), self.pool)
        for block in self.blocks:
            x = F.max_pool1d(F.leaky_relu(block(x)), self.pool)
        return self.head(x.mean(-1))
