"""XNNPACK packs a constant weight for `linear` once, and takes any rank, so the reshapes around it can go."""

from collections.abc import Iterator, Mapping

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from exportpipe._upstream import programs
from exportpipe._upstream.names import aten
from exportpipe.rewrites.graph_edits import insert, value
from exportpipe.rewrites.sizes import always


def apply(program: ExportedProgram, weights: Mapping[Node, torch.Tensor]) -> Iterator[Node]:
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
