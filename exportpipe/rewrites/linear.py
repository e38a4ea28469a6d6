"""XNNPACK packs a constant weight for `linear` once, and takes any rank, so the reshapes around it can go."""

import operator
from collections.abc import Iterator, Mapping

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from exportpipe._upstream import programs
from exportpipe._upstream.names import aten
from exportpipe.rewrites.graph_edits import insert, value
from exportpipe.rewrites.sizes import always


def from_products(program: ExportedProgram, weights: Mapping[Node, torch.Tensor]) -> Iterator[Node]:
    transposed: dict[Node, Node] = {}
    for node in list(program.graph.nodes):
        if node.target not in (aten("addmm"), aten("mm")) or node.kwargs:
            continue
        *bias, rows, weight = node.args
        if weight not in weights or any(b not in weights or value(b).shape != value(weight).shape[1:] for b in bias):
            continue
        if weight not in transposed:
            matrix = weights[weight].detach().T.contiguous()
            transposed[weight] = programs.add_constant(program, matrix, weight)
        user = next(iter(node.users))
        if len(node.users) == 1 and rows.target is aten("view") and user.target is aten("view"):
            before, after = value(rows.args[0]).shape, value(user).shape
            pairs = zip(before, (*after[:-1], value(rows).shape[1]), strict=False)
            if len(before) == len(after) and all(always(a == b) for a, b in pairs):
                node, rows = user, rows.args[0]
        programs.replace_node(program, node, insert(node, aten("linear"), rows, transposed[weight], *bias))
        yield node


def per_part(program: ExportedProgram, weights: Mapping[Node, torch.Tensor]) -> Iterator[Node]:
    """A fused projection whose result is split, as for query, key and value, would be copied outside the delegate."""
    for split in program.graph.find_nodes(op="call_function", target=aten("split_with_sizes")):
        fused, sizes, *given = split.args
        axis = given[0] if given else 0
        if fused.target is not aten("linear") or len(fused.users) > 1 or axis not in (-1, value(fused).ndim - 1):
            continue
        rows, *stored = (argument for argument in fused.args if argument is not None)
        if not all(node in weights for node in stored) or not all(isinstance(size, int) for size in sizes):
            continue
        for part in (user for user in list(split.users) if user.target is operator.getitem):
            own = [
                programs.add_constant(program, weights[n].detach().split(sizes)[part.args[1]].clone(), n)
                for n in stored
            ]
            programs.replace_node(program, part, insert(part, aten("linear"), rows, *own))
        yield split
