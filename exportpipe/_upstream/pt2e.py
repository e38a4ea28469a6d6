"""torchao's PT2E flow, with XNNPACK's quantiser."""

import torch
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

__all__ = ["convert_pt2e", "with_observers"]


def with_observers(program: ExportedProgram, is_dynamic: bool) -> GraphModule:
    config = get_symmetric_quantization_config(is_per_channel=True, is_dynamic=is_dynamic)
    quantizer = XNNPACKQuantizer()
    if is_dynamic:
        quantizer.set_operator_type(torch.ops.aten.linear.default, config)
    else:
        quantizer.set_global(config)
    return prepare_pt2e(program.module(check_guards=False), quantizer)  # type: ignore[no-any-return]
