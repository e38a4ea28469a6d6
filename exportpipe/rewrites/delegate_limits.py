"""Nodes that XNNPACK's partitioner accepts, but that the delegate then fails on or gets wrong."""

import torch
from torch.fx import Node

from exportpipe._upstream.names import pytree
from exportpipe.rewrites.sizes import always


def is_mishandled(node: Node) -> bool:
    op = getattr(node.target, "__name__", "").removeprefix("aten.").partition(".")[0]
    values = [next(iter(pytree.tree_leaves(each.meta.get("val"))), None) for each in (node, *node.all_input_nodes)]
    # It has no empty tensors.
    if not all(always(size >= 1) for value in values if isinstance(value, torch.Tensor) for size in value.shape):
        return True
    if "pool2d" in op and getattr(values[0], "ndim", 4) != 4:
        return True
    if op in ("add", "sub") and node.kwargs.get("alpha", 1) != 1:
        return True
    # A copy is dropped inside the delegate, which leaves a partition whose output is its input.
    return op in ("clone", "_to_copy")
