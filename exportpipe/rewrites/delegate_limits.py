"""Nodes that XNNPACK's partitioner accepts, but that the delegate then fails on or gets wrong."""

import torch
from torch.fx import Node

from exportpipe._upstream import previous_pair
from exportpipe._upstream.names import pytree
from exportpipe.rewrites.activations import is_raw
from exportpipe.rewrites.sizes import always

# These drop NaN, or spread it to other channels.
_LOSE_NAN = {"exp", "maximum", "minimum", "avg_pool2d", "_native_batch_norm_legit_no_training"}


def _name(node: Node) -> str:
    return str(getattr(node.target, "__name__", "")).removeprefix("aten.").partition(".")[0]


def is_mishandled(node: Node) -> bool:
    op = _name(node)
    values = [next(iter(pytree.tree_leaves(each.meta.get("val"))), None) for each in (node, *node.all_input_nodes)]
    # It has no empty tensors.
    if not all(always(size >= 1) for value in values if isinstance(value, torch.Tensor) for size in value.shape):
        return True
    if "pool2d" in op and getattr(values[0], "ndim", 4) != 4:
        return True
    # After a convolution, only one of the two uses would get the usual layout.
    if op == "matmul" and len(node.all_input_nodes) == 1:
        return True
    # It takes the smallest numbers for 0, which shows once their logarithm is taken.
    if op == "log" or (op in ("exp", "sigmoid", "_softmax") and any(_name(user) == "log" for user in node.users)):
        return True
    if op in _LOSE_NAN and any(map(is_raw, node.all_input_nodes[: 2 if op in ("maximum", "minimum") else 1])):
        return True
    return op in previous_pair.MISHANDLED_OPS
