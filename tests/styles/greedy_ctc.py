"""A convolution and a GRU, then greedy CTC decoding."""

import torch
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(5, 8, 5, stride=2, padding=2)
        self.rnn = nn.GRU(8, 6, batch_first=True, bidirectional=True)
        self.head = nn.Linear(12, 4)

    def forward(self, features):
        hidden, _ = self.rnn(F.glu(self.conv(features).repeat(1, 2, 1), 1).transpose(1, 2))
        scores = self.head(hidden)[0].log_softmax(-1)
        labels = torch.unique_consecutive(scores.argmax(-1))
        return labels[labels != 0], scores.max(-1).values.sum()
