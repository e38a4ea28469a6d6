"""Fills each hole of a feature map with the known patch that is most like it."""

import torch
import torch.nn.functional as F
from torch import nn


class Inpaint(nn.Module):
    def __init__(self, channels: int = 64, patch: int = 18) -> None:
        super().__init__()
        self.patch = patch
        self.gain = nn.Parameter(torch.rand(1, channels, 1, 1) + 0.5)

    def forward(self, features: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        patches = F.unfold(features, self.patch, stride=self.patch)[0].T
        is_hole = F.max_pool2d(mask, self.patch).flatten() > 0
        holes, known = patches[is_hole], patches[~is_hole]

        similarity = F.normalize(holes, dim=1) @ F.normalize(known, dim=1).T
        score, best = similarity.max(dim=1)

        filled = patches.clone()
        filled[is_hole] = known[best]
        image = F.fold(filled.T.unsqueeze(0), features.shape[2:], self.patch, stride=self.patch)
        return image * self.gain, score

    def inference_forward(self, features: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        image, _ = self.forward(features, mask)
        return torch.where(mask > 0, image, features)


def with_a_known_patch(height: int, width: int, values: str, patch: int = 18) -> dict[str, torch.Tensor]:
    """Masks from no hole at all to a single known patch."""
    share = {"low": 0.0, "one": 0.0, "high": 1.0}.get(values, torch.rand(()).item())
    holes = (torch.rand(height // patch * (width // patch)) < share).float()
    known, hole = torch.randperm(len(holes))[:2]
    holes[known] = 0
    if values == "one":
        holes[hole] = 1
    mask = holes.view(1, 1, height // patch, width // patch)
    return {
        "features": torch.randn(1, 64, height, width),
        "mask": mask.repeat_interleave(patch, 2).repeat_interleave(patch, 3),
    }
