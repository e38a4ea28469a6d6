"""The built-in rewrites that `repairs:` can name. Most are in the file or folder of that name under `rewrites/`."""

from typing import NamedTuple


class Entry(NamedTuple):
    """`has_rules` is false for one that is a pass over the whole graph, or part of capture."""

    applies_to: str
    description: str
    has_rules: bool = True


SEVEN_BITS = "seven_bit_weights"

CATALOG = {
    "max_pool1d": Entry("capture", "Pools through `max_pool2d`, which does not fix the length."),
    "ceil_mode": Entry("capture", "Pads, then pools in floor mode, so that one size formula holds for all sizes."),
    "adaptive_pool": Entry("capture", "Builds the windows from the sizes at run time."),
    "interpolate": Entry("capture", "Resamples by gathering, where a size or a scale comes from the input."),
    "pool_window": Entry("capture", "Pools by gathering, where the window, stride or padding comes from a size."),
    "size_arguments": Entry("capture", "Lets a size be an element, a count, a step, a window or an `output_size`."),
    "fourier": Entry("capture", "Computes `istft` as a transposed convolution, for any length."),
    "recurrent": Entry("capture, all but pt2", "Keeps LSTM, GRU and RNN whole, then lowers them to a `scan`."),
    "packed_sequence": Entry("capture", "Keeps a packed sequence padded, and masks the recurrence by its lengths."),
    "nms": Entry("capture", "Replaces torchvision's NMS by a dense one, sized for the most boxes possible."),
    "masked_assignment": Entry("capture", "Writes `x[mask] = value` as `where`, with no data-dependent size."),
    "data_attribute": Entry("capture", "Traces reads and writes of `tensor.data` as those of the tensor."),
    "python_numbers": Entry(
        "capture", "Keeps sizes symbolic through `int`, `len`, `math`, powers of two, dict keys and caches.", False
    ),
    "tensor_questions": Entry("capture", "Makes a branch of `torch.equal`, `allclose` and `value in tensor`."),
    "causal_hint": Entry("capture", "Stops `nn.Transformer` from branching on whether its mask is causal.", False),
    "branches": Entry("capture", "Traces each side of a branch and joins up to 16 paths with `torch.cond`.", False),
    "masked_attention": Entry("onnx, tensorrt", "Zeroes the attention rows whose keys are all masked, as eager does."),
    "pool3d": Entry("executorch", "Pools three axes with the 2-D kernels."),
    "complex_numbers": Entry("executorch, onnx", "Computes `stft`, FFTs and complex arithmetic on real pairs.", False),
    "missing_kernels": Entry("executorch, onnx, aoti", "Expresses ops that have no kernel through ones that do."),
    "edge_values": Entry("executorch, onnx", "Gives eager's results at zero, infinity, NaN and large numbers."),
    "size_arithmetic": Entry(
        "executorch, onnx, pt2",
        "Gives arithmetic on sizes Python's signs and precision; adds missing operators.",
        False,
    ),
    "delegate_limits": Entry("xnnpack", "Keeps a node out of the delegate where it would be mishandled.", False),
    "attention": Entry("xnnpack (speed)", "Attention as two matmuls and a softmax that the delegate takes whole."),
    "patches": Entry("executorch, onnx (speed)", "Turns `unfold` and `fold` without overlap into reshapes."),
    "idle_masks": Entry("executorch, onnx (speed)", "Drops the parts of an attention mask that hide nothing.", False),
    "group_norm": Entry("xnnpack (speed)", "Computes group norm with ops that the delegate has."),
    "gelu": Entry("xnnpack (speed)", "Fuses a GELU that is spelled out in elementwise ops.", False),
    "linear": Entry("xnnpack (speed)", "Makes `linear` of `addmm`, and one for each part of a split result.", False),
    "constant_folding": Entry("executorch (speed)", "Computes what depends on weights alone at export.", False),
    "views": Entry("executorch (speed)", "Drops copies, merges chains of views and computes repeats once.", False),
    SEVEN_BITS: Entry("onnx (speed)", "Gives `static_int8` signed weights of 7 bits, which run fastest.", False),
}
