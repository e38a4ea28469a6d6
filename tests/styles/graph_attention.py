"""Message passing over a list of edges, with a softmax over each node's incoming ones."""

import torch
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.project, self.score = nn.Linear(4, 5), nn.Linear(10, 1)

    def forward(self, nodes, edges):
        x = self.project(nodes)
        loops = torch.arange(x.size(0)).unsqueeze(0).repeat(2, 1)
        source, target = torch.cat([edges[:, edges[0] != edges[1]], loops], dim=1)
        weight = F.leaky_relu(self.score(torch.cat([x[source], x[target]], -1))).squeeze(-1).exp()
        total = torch.zeros(len(x)).scatter_add_(0, target, weight)
        return torch.zeros_like(x).index_add_(0, target, x[source] * (weight / total[target]).view(-1, 1))
