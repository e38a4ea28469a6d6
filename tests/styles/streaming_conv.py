"""A causal convolution that keeps its left context, and an LSTM cell that keeps its state."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.cell = nn.Conv1d(2, 4, 5), nn.LSTMCell(4, 3)
        self.register_buffer("context", torch.zeros(1, 2, 4))
        self.register_buffer("state", torch.full((2, 1, 3), 0.1))

    def forward(self, chunk):
        x = torch.cat([self.context, chunk], dim=2)
        self.context = x[:, :, -4:].detach()
        y = self.conv(x).tanh()
        self.state[0], self.state[1] = self.cell(y.mean(2), (self.state[0], self.state[1]))
        return y, self.state[0]
