"""Int8 for ONNX, through ONNX Runtime's tools."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from types import SimpleNamespace

import onnx
import torch
from onnxruntime.quantization import QuantType, quantize_static
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

_INT8_ARITHMETIC = 4
# Those that gain from int8, and the ones between them. Means and normalisations lose much and gain little.
_STATIC_OPS = ["Conv", "ConvTranspose", "Gemm", "MatMul", "Add", "Relu", "Clip", "MaxPool"]


def quantize(
    path: Path, scheme: str, names: Sequence[str], examples: Iterable[Sequence[torch.Tensor]], seven_bits: bool
) -> bool:
    """Returns whether anything was quantised. In place. The model's metadata, and so its contract, stays."""
    model = onnx.load(path)
    # The quantiser infers shapes itself, and refuses a model whose notes are more exact than its own.
    del model.graph.value_info[:]
    if scheme == "dynamic_int8":
        # One scale per block of activations. `quantize_dynamic` has one per tensor, which loses 10 dB more.
        quantizer = MatMulNBitsQuantizer(
            model, bits=8, block_size=128, is_symmetric=True, accuracy_level=_INT8_ARITHMETIC
        )
        quantizer.model.replace_gemm_with_matmul()
        quantizer.process()
        onnx.save(quantizer.model.model, path)
    else:
        feeds = ({name: tensor.numpy() for name, tensor in zip(names, flat, strict=True)} for flat in examples)
        reader = SimpleNamespace(get_next=lambda: next(feeds, None))
        options = {"WeightSymmetric": True, "OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"]}
        quantize_static(
            model,
            path,
            reader,
            op_types_to_quantize=_STATIC_OPS,
            per_channel=True,
            # Signed weights are faster, but with all 8 bits their sums saturate on x86 processors that lack VNNI.
            weight_type=QuantType.QInt8 if seven_bits else QuantType.QUInt8,
            reduce_range=seven_bits,
            activation_type=QuantType.QUInt8,
            extra_options=options,
        )
    path.with_name(f"{path.name}.data").unlink(missing_ok=True)
    return any(node.op_type in ("MatMulNBits", "DequantizeLinear") for node in onnx.load(path).graph.node)
