"""Matches the rows of outputs that are one set, such as a detector's boxes, scores and labels."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping

import torch

_MOST_PAIRS = 1 << 26


def groups_of(outputs: Collection[str], names: Collection[str]) -> list[list[str]]:
    """`boxes` also stands for `output_0.boxes`, which is in one set with `output_0.scores`."""
    groups = defaultdict(list)
    for output in outputs:
        owner, _, last = output.rpartition(".")
        if output in names or last in names:
            groups["" if output in names else owner].append(output)
    return list(groups.values())


def in_order_of(
    expected: Mapping[str, torch.Tensor], actual: Mapping[str, torch.Tensor], names: Collection[str]
) -> Mapping[str, torch.Tensor]:
    """`actual`, with the rows of the named outputs put where their nearest rows in `expected` are."""
    for group in groups_of(expected, names) if names else ():
        shapes = [expected[name].shape for name in group]
        if (axis := row_axis(shapes)) is not None and shapes == [actual[name].shape for name in group]:
            order = _matching(*([side[name].flatten(0, axis) for name in group] for side in (expected, actual)))
            actual = {**actual, **{name: actual[name].index_select(axis, order) for name in group}}
    return actual


def row_axis(shapes: list[torch.Size]) -> int | None:
    """The first axis, after a batch of one. None unless all have the same number of rows."""
    if not all(shapes):
        return None
    axis = int(all(len(shape) > 1 and shape[0] == 1 for shape in shapes))
    return axis if len({shape[axis] for shape in shapes}) == 1 else None


def _matching(expected: list[torch.Tensor], actual: list[torch.Tensor]) -> torch.Tensor:
    """For each expected row, a row of its own among the actual ones. Nearer pairs are matched first."""
    order = torch.arange(len(expected[0]))
    theirs, ours = (torch.cat([_columns(tensor) for tensor in side], 1) for side in (expected, actual))
    if not theirs.numel():
        return order
    scale = theirs.abs().amax(0).clamp(min=1e-30)
    theirs, ours = theirs / scale, ours / scale
    moved = order[(theirs - ours).abs().amax(1) > 1e-6]
    if len(moved) ** 2 > _MOST_PAIRS:
        return order
    distances = torch.cdist(theirs[moved], ours[moved], math.inf)
    for row in distances.amin(1).argsort().tolist() if len(moved) else ():
        order[moved[row]] = moved[nearest := distances[row].argmin()]
        distances[:, nearest] = math.inf
    return order


def _columns(tensor: torch.Tensor) -> torch.Tensor:
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return tensor.double().nan_to_num(0, 0, 0).unsqueeze(-1).flatten(1)
