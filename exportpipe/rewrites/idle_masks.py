"""Model libraries build an attention mask during export even when it hides nothing, and expand it in full."""

from collections.abc import Iterator

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from exportpipe._upstream.names import aten
from exportpipe.rewrites.graph_edits import value
from exportpipe.rewrites.value_bounds import ValueBounds, is_written_to


def apply(program: ExportedProgram) -> Iterator[Node]:
    values = ValueBounds({})

    def is_idle(mask: Node) -> bool:
        return values.of(mask) == ((1, 1) if value(mask).dtype is torch.bool else (0, 0))

    def core(mask: Node) -> Node:
        """Attention broadcasts its mask, so what only makes it larger can go."""
        operands = [operand for operand in mask.all_input_nodes if isinstance(value(operand), torch.Tensor)]
        if mask.target is aten("__and__.Tensor") and value(mask).dtype is torch.bool:
            operands = [operand for operand in operands if not is_idle(operand)]
        elif mask.target is not aten("expand"):
            return mask
        is_same = len(operands) == 1 and value(operands[0]).ndim == value(mask).ndim and not is_written_to(mask)
        return core(operands[0]) if is_same and not is_written_to(operands[0]) else mask

    for node in program.graph.find_nodes(op="call_function", target=aten("scaled_dot_product_attention")):
        if len(node.args) > 3 and isinstance(mask := node.args[3], Node):
            node.update_arg(3, None if is_idle(mask) else core(mask))
            if node.args[3] is not mask:
                yield node
