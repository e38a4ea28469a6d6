"""What a call costs at the largest sizes, from the graph alone, and so the same on every machine."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from exportpipe._upstream.exporting import env_of
from exportpipe._upstream.names import pytree
from exportpipe.rewrites.sizes import extent
from exportpipe.shapes.domain import Domain
from exportpipe.shapes.sampling import corners


def work_of(program: ExportedProgram) -> int:
    """Elements written, plus multiply-adds at a tenth of their cost."""
    total, most = 0.0, _upper_bounds()
    for node, result in _results(program):
        depth, op = 0.0, getattr(node.target, "__name__", "")
        operands = [source.meta.get("val") for source in node.all_input_nodes]
        if op.startswith(("conv", "linear", "addmm", "mm", "bmm", "matmul", "scaled_dot")) and len(operands) > 1:
            shape = getattr(operands[-1 if op.startswith("addmm") else 1], "shape", ())
            depth = math.prod(map(most, shape[1:] if op.startswith(("conv", "linear")) else shape[-2:-1]))
        total += min(math.prod(map(most, result.shape), start=1 + depth / 10), 1e12)
    return int(total)


def largest_tensor(program: ExportedProgram, region: Domain) -> int:
    """In bytes. Sizes that the data decides are left out."""
    env, points = env_of(program), corners(region)
    kinds = {
        (tuple(getattr(getattr(s, "node", None), "expr", s) for s in t.shape), t.element_size())
        for _, t in _results(program)
    }
    sizes = [([env.expr_of(term) for term in shape], width) for shape, width in kinds]
    return max(
        (
            width * math.prod(size.evaluate(point) for size in shape if size and size.names <= point.keys())
            for shape, width in sizes
            for point in points
        ),
        default=0,
    )


def _results(program: ExportedProgram) -> Iterator[tuple[Node, torch.Tensor]]:
    for node in program.graph.nodes:
        value = next(iter(pytree.tree_leaves(node.meta.get("val"))), None)
        if isinstance(value, torch.Tensor) and not getattr(node.target, "is_view", False):
            yield node, value


def _upper_bounds() -> Any:
    known: dict[Any, float] = {}

    def most(size: Any) -> float:
        if isinstance(size, int):
            return size
        if size.node.expr not in known:
            known[size.node.expr] = min(extent(size)[1], 1e9)
        return known[size.node.expr]

    return most
