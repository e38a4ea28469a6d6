import torch
from torch import nn


class Meter(nn.Module):
    """A layer, a branch on a size, a size that the data decides, and state."""

    def __init__(self, width):
        super().__init__()
        self.layer = nn.Linear(width, 2)
        self.layer.weight.data = torch.linspace(-1, 1, 2 * width).view(2, width)
        self.layer.bias.data = torch.tensor([0.5, -0.5])
        self.register_buffer("level", torch.zeros(2))

    def forward(self, x, keep):
        scores = self.layer(x).tanh()
        kept = scores.sum(0) * keep.item()
        if x.shape[0] > 4:
            scores = scores * 2
        self.level.mul_(0.5).add_(scores.mean(0))
        return {"scores": scores + self.level, "kept": kept}
