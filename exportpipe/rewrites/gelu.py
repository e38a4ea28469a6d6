"""Many models spell out GELU in up to eight elementwise ops, of which a cube is slow and not delegated."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node, map_arg

from exportpipe._upstream import programs
from exportpipe._upstream.names import aten
from exportpipe.rewrites.graph_edits import insert, value

_ARITHMETIC = {aten(name) for name in ("add.Tensor", "mul.Tensor", "div.Tensor", "pow.Tensor_Scalar", "tanh", "erf")}
_FORMS = {aten("tanh"): "tanh", aten("erf"): "none"}
_MOST_OPS = 12


def apply(program: ExportedProgram) -> Iterator[Node]:
    """Finds them by what they compute, since every model orders the factors in its own way."""
    probe = torch.cat([torch.linspace(-12, 12, 193), torch.tensor([-1e4, -100, 100, 1e4])]).double()
    for core in [node for node in program.graph.nodes if node.target in _FORMS and value(node).dtype is torch.float32]:
        wanted, last = aten("gelu")(probe, approximate=_FORMS[core.target]), core
        while len(last.users) == 1 and (last := next(iter(last.users))).target in _ARITHMETIC:
            if (source := _source_giving(last, probe, wanted)) is not None:
                programs.replace_node(
                    program, last, insert(last, aten("gelu"), source, approximate=_FORMS[core.target])
                )
                yield last
                break


def _source_giving(last: Node, probe: torch.Tensor, wanted: torch.Tensor) -> Node | None:
    """The one node from which arithmetic with plain numbers leads to `last`, if that makes `wanted` of `probe`."""
    inside, frontier = list[Node](), {last}
    while len(inside) < _MOST_OPS and frontier and (node := max(frontier)).target in _ARITHMETIC:
        inside.append(node)
        frontier = frontier - {node} | set(node.all_input_nodes)
        if len(frontier) == 1 and getattr(value(source := min(frontier)), "dtype", None) is torch.float32:
            values: dict[Node, Any] = {source: probe}
            for step in reversed(inside):
                args, kwargs = map_arg((step.args, step.kwargs), values.__getitem__)
                values[step] = step.target(*args, **kwargs)  # type: ignore[operator]
            if torch.allclose(values[last], wanted, rtol=1e-7, atol=1e-7):
                return source
    return None
