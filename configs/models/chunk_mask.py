"""The attention mask of a streaming encoder: a frame sees its own chunk and a few chunks on either side."""

import torch
import torch.nn.functional as F
from torch import nn


class ChunkMask(nn.Module):
    def __init__(self, left: int = 1, right: int = 0) -> None:
        super().__init__()
        self.left, self.right = left, right

    def forward(self, frames: torch.Tensor, borders: torch.Tensor) -> torch.Tensor:
        length = len(frames)
        starts = F.pad(borders, (1, 0))
        ends = F.pad(borders, (0, 1), value=length)
        position = torch.arange(length).unsqueeze(-1)
        chunk = ((position >= starts) & (position < ends)).nonzero()[:, 1]

        first = chunk - self.left
        first[first < 0] = 0
        last = chunk + self.right
        last[last > len(borders)] = len(borders)

        keys = torch.arange(length).unsqueeze(0)
        return (keys >= starts[first].unsqueeze(-1)) & (keys < ends[last].unsqueeze(-1))


def sorted_borders(length: int, chunks: int) -> dict[str, torch.Tensor]:
    return {"borders": torch.randint(0, length + 1, (chunks,)).sort().values}
