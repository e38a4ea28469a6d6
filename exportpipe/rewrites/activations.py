"""Tells a layer's activations, where speed counts, from data that may still hold a lone NaN or infinity."""

import re

import torch
from torch.fx import Node

from exportpipe._upstream.exporting import is_dry_run, node_of
from exportpipe._upstream.names import pytree

_LAYERS = re.compile(r"conv|linear|mm\b|matmul|embedding|attention")


def is_raw(data: torch.Tensor | Node) -> bool:
    """Whether an input's floats reach this tensor through no convolution or matrix product."""
    start = data
    if isinstance(start, torch.Tensor):
        if (found := node_of(start)) is None:
            return not is_dry_run(start)
        start = found
    pending, seen = [start], {start}
    while pending:
        if (node := pending.pop()).op == "placeholder":
            return True
        if not _LAYERS.search(getattr(node.target, "__name__", "").replace("bilinear", "")):
            # An operand of a lower rank is a weight, such as a norm's.
            sources = [
                s for s in node.all_input_nodes if _rank(s) >= (0 if s in node.args[:1] else max(_rank(node), 0))
            ]
            pending += [source for source in sources if source not in seen]
            seen.update(sources)
    return False


def _rank(node: Node) -> int:
    """-1 for what holds no floats."""
    value = next(iter(pytree.tree_leaves(node.meta.get("val"))), None)
    return value.ndim if isinstance(value, torch.Tensor) and value.is_floating_point() else -1
