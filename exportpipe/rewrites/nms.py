"""torchvision's NMS has no kernel outside torchvision. This one needs memory for all pairs of boxes."""

from typing import Any

import torch

from exportpipe._upstream.names import scan_op
from exportpipe.rewrites.missing_kernels.sorting import stable_order
from exportpipe.rewrites.rewrite import rewrite
from exportpipe.rewrites.sizes import extent

MAX_BOXES = 8192


@rewrite("torchvision.nms")
def nms(dets: torch.Tensor, scores: torch.Tensor, iou_threshold: float) -> Any:
    most = extent(dets.shape[0])[1]
    if most > MAX_BOXES:
        return NotImplemented
    slot = torch.arange(int(most), device=dets.device)
    present = slot < dets.shape[0]
    rows = slot.clamp(max=dets.shape[0])
    scores = torch.cat([scores, scores.new_full((1,), -torch.inf)]).index_select(0, rows)
    order = stable_order(scores, descending=True)
    boxes = torch.cat([dets, dets.new_zeros(1, 4)]).index_select(0, rows.index_select(0, order))
    low, high = boxes[:, :2], boxes[:, 2:]
    sides = (torch.minimum(high.unsqueeze(1), high) - torch.maximum(low.unsqueeze(1), low)).clamp(min=0)
    shared, area = sides[..., 0] * sides[..., 1], (high - low)[:, 0] * (high - low)[:, 1]
    suppresses = (shared / (area.unsqueeze(1) + area - shared) > iou_threshold) & (slot.unsqueeze(1) < slot)

    def visit(alive: torch.Tensor, victims: torch.Tensor, index: torch.Tensor) -> list[torch.Tensor]:
        kept = alive.index_select(0, index)
        return [alive * (1 - kept * victims), kept]

    _, kept = scan_op(visit, [present.float()], [suppresses.float(), slot.unsqueeze(1).clone()], ())
    return order.index_select(0, kept[:, 0].nonzero()[:, 0])
