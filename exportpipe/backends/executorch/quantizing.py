"""Int8 for XNNPACK, through torchao's PT2E flow."""

from collections.abc import Iterable, Sequence

import torch
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config
from torch.export import ExportedProgram
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from exportpipe._upstream.exporting import export_again
from exportpipe.backends.base import nothing_quantized
from exportpipe.problems import ProblemError


def quantize(program: ExportedProgram, scheme: str, examples: Iterable[Sequence[torch.Tensor]]) -> ExportedProgram:
    is_dynamic = scheme == "dynamic_int8"
    config, quantizer = (
        get_symmetric_quantization_config(is_per_channel=True, is_dynamic=is_dynamic),
        XNNPACKQuantizer(),
    )
    if is_dynamic:
        quantizer.set_operator_type(torch.ops.aten.linear.default, config)
    else:
        quantizer.set_global(config)
    state = {name: tensor.clone() for name, tensor in program.named_buffers()}
    observed = prepare_pt2e(program.module(check_guards=False), quantizer)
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
