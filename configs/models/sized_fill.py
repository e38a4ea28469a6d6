"""A tensor whose sizes arrive as three scalar tensors."""

import torch
from torch import nn


class SizedFill(nn.Module):
    def forward(self, x: torch.Tensor, y: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
        return torch.full((x.item(), y.item(), z.item()), 1)
