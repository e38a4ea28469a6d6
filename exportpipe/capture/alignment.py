"""Lines up the traces of a branch on sizes, so that only the parts that differ go under `torch.cond`.

Inside a `torch.cond`, weights are operands, which no delegate can take. A large model that branches over one
small step would be slow, and twice the size, if each side held the whole of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node

from exportpipe._upstream.names import pytree
from exportpipe.capture.routes import Route
from exportpipe.shapes.domain import Domain
from exportpipe.shapes.expr import apply, const

# One node of each route. The last route is the general one, whose size formulas the joined program uses.
type Group = tuple[Node, ...]


@dataclass
class Alignment:
    """`steps` are one op in every route, with the groups of their arguments. `forks` differ but for their shape."""

    steps: dict[Group, list[Any]] = field(default_factory=dict)
    forks: set[Group] = field(default_factory=set)


def align(routes: Sequence[Route], regions: Sequence[Domain], roots: Sequence[Group]) -> Alignment | None:
    """None where that would leave little in common. `regions` tells where each route but the last one serves."""
    if any(node.meta.get("unbacked_bindings") for route in routes for node in route.nodes):
        return None
    if not all(_same_shape(root, regions) for root in roots):
        return None
    alignment, pending = Alignment(), list(roots)
    while pending:
        group = pending.pop()
        is_shared = len({route.key[node] for route, node in zip(routes, group, strict=True)}) == 1
        if is_shared or group in alignment.steps or group in alignment.forks:
            continue
        if (arguments := _argument_groups(group, regions)) is not None:
            alignment.steps[group] = arguments
            pending += [argument for argument in arguments if argument]
        elif isinstance(group[-1].meta["val"], torch.Tensor):
            alignment.forks.add(group)
        else:
            return None
    return alignment if len(alignment.steps) > 2 * len(alignment.forks) else None


def _argument_groups(group: Group, regions: Sequence[Domain]) -> list[Group | None] | None:
    """A group for each tensor argument and None for each other, if the nodes do the same to their tensors."""
    flattened = [pytree.tree_flatten((node.args, node.kwargs)) for node in group]
    if any((node.op, node.target) != ("call_function", group[-1].target) for node in group):
        return None
    if any(structure != flattened[-1][1] for _, structure in flattened):
        return None
    if any(source.op == "get_attr" for source in group[-1].all_input_nodes):
        return None
    arguments: list[Group | None] = []
    for column in zip(*(leaves for leaves, _ in flattened), strict=True):
        values = [leaf.meta.get("val") if isinstance(leaf, Node) else leaf for leaf in column]
        holds_tensors = all(isinstance(value, torch.Tensor | tuple | list) for value in values)
        if not (_same_shape(column, regions) if holds_tensors else _same(values, regions)):
            return None
        arguments.append(column if holds_tensors else None)
    return arguments


def _same_shape(group: Group, regions: Sequence[Domain]) -> bool:
    tensors = [pytree.tree_leaves(node.meta["val"]) for node in group]
    rows = [[part for tensor in leaves for part in (str(tensor.dtype), *tensor.shape)] for leaves in tensors]
    return len({*map(len, rows)}) == 1 and all(_same(column, regions) for column in zip(*rows, strict=True))


def _same(values: Sequence[Any], regions: Sequence[Domain]) -> bool:
    if not all(isinstance(value, torch.SymInt | torch.SymFloat | int | float) for value in values):
        return all(value == values[-1] for value in values)
    sizes = [v.node.shape_env.expr_of(v.node.expr) if hasattr(v, "node") else const(v) for v in values]
    pairs = zip(sizes, regions, strict=False)
    return all(sizes) and all(a == sizes[-1] or region.proves(apply("==", a, sizes[-1])) for a, region in pairs)
