"""Finds the peaks of a heat map, keeps the best of them and samples a descriptor at each."""

import torch
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.heat, self.describe = nn.Conv2d(1, 1, 3, padding=1), nn.Conv2d(1, 4, 3, padding=1)

    def forward(self, image):
        heat = self.heat(image)
        is_peak = (heat == F.max_pool2d(heat, 3, 1, 1)) & (heat > 0.1)
        points = torch.nonzero(is_peak[0, 0])
        scores = heat[0, 0][tuple(points.t())]
        if len(points) > 10:
            scores, best = torch.topk(scores, 10)
            points = points[best]
        size = torch.tensor([image.shape[3] - 1, image.shape[2] - 1])
        grid = (points.flip(1) / size * 2 - 1).view(1, 1, -1, 2)
        return points, scores, F.normalize(F.grid_sample(self.describe(image), grid, align_corners=True), dim=1)
