"""Window attention with padding, a cyclic shift and a mask that is filled in by slices."""

import torch
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self, size=4, shift=2):
        super().__init__()
        self.size, self.shift = size, shift
        self.qkv = nn.Linear(8, 24)

    def windows(self, x):
        b, h, w, c = x.shape
        x = x.view(b, h // self.size, self.size, w // self.size, self.size, c)
        return x.permute(0, 1, 3, 2, 4, 5).contiguous().view(-1, self.size * self.size, c)

    def forward(self, x):
        _, h, w, c = x.shape
        x = F.pad(x, (0, 0, 0, (self.size - w % self.size) % self.size, 0, (self.size - h % self.size) % self.size))
        _, hp, wp, _ = x.shape
        regions, count = torch.zeros(1, hp, wp, 1), 0
        cuts = (slice(0, -self.size), slice(-self.size, -self.shift), slice(-self.shift, None))
        for rows in cuts:
            for columns in cuts:
                regions[:, rows, columns, :] = count
                count += 1
        labels = self.windows(regions).squeeze(-1)
        mask = (labels.unsqueeze(1) - labels.unsqueeze(2) != 0) * -100.0
        q, k, v = self.qkv(self.windows(torch.roll(x, (-self.shift, -self.shift), (1, 2)))).chunk(3, -1)
        y = (q @ k.transpose(1, 2) + mask).softmax(-1) @ v
        y = y.view(1, hp // self.size, wp // self.size, self.size, self.size, c).permute(0, 1, 3, 2, 4, 5)
        return torch.roll(y.reshape(1, hp, wp, c), (self.shift, self.shift), (1, 2))[:, :h, :w]
