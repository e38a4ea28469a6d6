"""Small models, each for one way in which a TensorRT build can go wrong."""

import torch
from torch import nn


class Plain(nn.Module):
    def __init__(self, dtype="float32"):
        super().__init__()
        self.layer = nn.Linear(3, 3, dtype=getattr(torch, dtype))

    def forward(self, x):
        return self.layer(x).relu()


class Flattened(Plain):
    """With relu left in PyTorch, `batch * length` rows pass between two engines."""

    def forward(self, x):
        return (self.layer(x.flatten(0, 1)).relu() * 2).view(x.shape)


class Remainder(Plain):
    """The rows between two engines rise and fall as `n` grows."""

    def forward(self, x):
        return self.layer(x.sum(0).expand(x.shape[0] % 8 + 1, 3)).relu() * 2


class Counted(nn.Module):
    def forward(self, x):
        return x.new_ones(x.view(torch.int32).sum().remainder(5).float().exp().long().item()).relu() * 2
