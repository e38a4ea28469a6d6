"""Calibration images: crops of the two photographs that scikit-learn ships.

They are by danielbuechele and vultilion on Flickr, under CC BY 2.0. Calibrate on your own images for real use.
"""

from collections.abc import Iterator

import torch
from sklearn.datasets import load_sample_images

MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


def crops(side: int = 224) -> Iterator[dict[str, torch.Tensor]]:
    for photo in load_sample_images().images:
        image = ((torch.tensor(photo) / 255 - MEAN) / STD).permute(2, 0, 1).unsqueeze(0)
        for top in (0, 100, 200):
            for left in (0, 138, 276, 414):
                yield {"x": image[..., top : top + side, left : left + side]}
