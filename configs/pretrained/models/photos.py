"""Calibration images: crops of the two photographs that scikit-learn ships.

They are by danielbuechele and vultilion on Flickr, under CC BY 2.0. Calibrate on your own images for real use.
"""

from collections.abc import Iterator

import torch
from sklearn.datasets import load_sample_images

MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


def crops() -> Iterator[dict[str, torch.Tensor]]:
    """At several sizes, as activations are larger in small images."""
    for photo in load_sample_images().images:
        image = ((torch.tensor(photo) / 255 - MEAN) / STD).permute(2, 0, 1).unsqueeze(0)
        for side in (64, 112, 224, 400):
            for share in (0.0, 0.35, 0.65, 1.0):
                top, left = (int((size - side) * share) for size in image.shape[2:])
                yield {"x": image[..., top : top + side, left : left + side]}
