"""Int8 for XNNPACK, through torchao's PT2E flow."""

from collections.abc import Iterable, Sequence

import torch
from torch.export import ExportedProgram

from exportpipe._upstream.exporting import export_again
from exportpipe._upstream.pt2e import convert_pt2e, with_observers
from exportpipe.backends.base import nothing_quantized
from exportpipe.problems import ProblemError


def quantize(program: ExportedProgram, scheme: str, examples: Iterable[Sequence[torch.Tensor]]) -> ExportedProgram:
    is_dynamic = scheme == "dynamic_int8"
    state = {name: tensor.clone() for name, tensor in program.named_buffers()}
    observed = with_observers(program, is_dynamic)
    for flat in examples:
        observed(*(tensor.clone() for tensor in flat))
        # Only the weights' observers need a call when activations are measured at run time.
        if is_dynamic:
            break
    for name, buffer in program.named_buffers():
        buffer.copy_(state[name])
    converted = convert_pt2e(observed)
    if not any("dequantize" in str(node.target) for node in converted.graph.nodes):
        raise ProblemError(nothing_quantized(scheme))
    return export_again(converted, program)
