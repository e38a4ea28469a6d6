"""XNNPACK transposes a 1-D convolution's input and result. As 2-D ones, a chain stays channels-last throughout."""

from collections.abc import Iterator, Mapping

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from exportpipe._upstream import programs
from exportpipe._upstream.names import aten
from exportpipe.rewrites.graph_edits import insert, value
from exportpipe.rewrites.sizes import varies

_ACTIVATIONS = {aten(name) for name in ("gelu", "relu", "leaky_relu", "elu", "tanh", "sigmoid", "hardtanh")}


def apply(program: ExportedProgram, weights: Mapping[Node, torch.Tensor]) -> Iterator[Node]:
    def is_link(node: Node) -> bool:
        is_plain = node.target is aten("convolution") and node.args[1] in weights and not node.args[6]
        return is_plain and value(node).ndim == 3 and sum(map(varies, value(node).shape)) <= 1

    def only_user(node: Node) -> Node:
        return next(iter(node.users)) if len(node.users) == 1 else program.graph.output_node()

    done: set[Node] = set()
    for first in [node for node in program.graph.nodes if is_link(node)]:
        chain = [first]
        while (between := only_user(chain[-1])).target in _ACTIVATIONS and is_link(only_user(between)):
            chain += [between, only_user(between)]
        if first in done or len(chain) == 1:
            continue
        done.update(chain)
        x = insert(first, aten("unsqueeze"), first.args[0], -1)
        for node in chain:
            rest = list(node.args[1:])
            if node.target is aten("convolution"):
                rest[0] = programs.add_constant(program, weights[node.args[1]].detach().unsqueeze(-1), node.args[1])
                for position, neutral in ((2, 1), (3, 0), (4, 1), (6, 0)):
                    rest[position] = [*rest[position], neutral]
            x = insert(node, node.target, x, *rest, **node.kwargs)
        programs.replace_node(program, chain[-1], insert(chain[-1], aten("squeeze.dims"), x, [-1]))
        yield first
