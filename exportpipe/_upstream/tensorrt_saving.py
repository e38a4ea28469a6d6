"""Mends what Torch-TensorRT's `save` leaves out when it does not trace again."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv, free_unbacked_symbols
from torch_tensorrt.dynamo import _exporter

from exportpipe._upstream.names import pytree
from exportpipe._upstream.patching import expect, replaced
from exportpipe._upstream.programs import all_nodes

expect(
    _exporter,
    copy_submodule_attributes="gm, submodule, submodule_name",
    create_trt_exp_program="...",
    lift="gm, graph_signature",
)


@contextmanager
def data_sizes_kept(env: ShapeEnv) -> Iterator[None]:
    """Only the inputs' sizes get a range, and a file with a size that the data decides then does not load."""
    original = _exporter.create_trt_exp_program

    def create(*args: Any, **kwargs: Any) -> ExportedProgram:
        program: ExportedProgram = original(*args, **kwargs)
        for value in pytree.tree_leaves([node.meta.get("val") for node in all_nodes(program)]):
            if isinstance(value, torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool):
                program.range_constraints.update({s: env.var_to_range[s] for s in free_unbacked_symbols(value)})
        return program

    with replaced(_exporter, "create_trt_exp_program", create):
        yield


@contextmanager
def subgraphs_kept() -> Iterator[None]:
    """The body of a loop or a branch that stays in PyTorch is first lost, and then taken for a constant."""
    copy_attributes, lift = _exporter.copy_submodule_attributes, _exporter.lift

    def copy_with_subgraphs(whole: GraphModule, part: GraphModule, part_name: str) -> None:
        copy_attributes(whole, part, part_name)
        for name, subgraph in _subgraphs(part).items():
            whole.add_submodule(name, subgraph)

    def lift_all_but_subgraphs(whole: GraphModule, signature: Any) -> Any:
        subgraphs = _subgraphs(whole)
        hidden = [node for node in whole.graph.nodes if node.op == "get_attr" and node.target in subgraphs]
        for node in hidden:
            node.op = "call_module"
        lifted = lift(whole, signature)
        for node in hidden:
            node.op = "get_attr"
        return lifted

    with (
        replaced(_exporter, "copy_submodule_attributes", copy_with_subgraphs),
        replaced(_exporter, "lift", lift_all_but_subgraphs),
    ):
        yield


def _subgraphs(module: GraphModule) -> dict[str, GraphModule]:
    return {name: child for name, child in module.named_children() if isinstance(child, GraphModule)}
