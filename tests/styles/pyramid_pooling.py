"""A segmentation head: pooled at several scales, resized back, and 'same' padding worked out by hand."""

import math

import torch
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 4, 3, stride=2)
        self.stages = nn.ModuleList(nn.Sequential(nn.AdaptiveAvgPool2d(n), nn.Conv2d(4, 2, 1)) for n in (1, 2, 3))
        self.classes = nn.Conv2d(10, 3, 1)

    def forward(self, image):
        height, width = image.shape[-2:]
        pad_h, pad_w = (max((math.ceil(n / 2) - 1) * 2 + 3 - n, 0) for n in (height, width))
        if pad_h > 0 or pad_w > 0:
            padded = F.pad(image, [pad_w // 2, pad_w - pad_w // 2, pad_h // 2, pad_h - pad_h // 2])
        x = F.hardswish(self.stem(padded))
        pooled = [F.interpolate(stage(x), x.shape[2:], mode="bilinear", align_corners=True) for stage in self.stages]
        scores = self.classes(torch.cat([x, *pooled], 1)).softmax(1)
        return F.interpolate(scores, size=(height, width), mode="nearest")
