"""Two small convolutional models."""

from torch import nn


def classifier(classes: int = 10) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 112 * 112, classes)
    )


def one_conv() -> nn.Module:
    return nn.Conv2d(3, 8, 3, padding=1)
