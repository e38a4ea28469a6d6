"""Reaches into Torch-TensorRT's compiler, and prepares programs for it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.pt2_archive._package import load_pt2
from torch.fx import GraphModule, Node
from torch_tensorrt import Input
from torch_tensorrt.dynamo import partitioning

from exportpipe._upstream.patching import expect, replaced

# The least, the typical and the greatest shape of an input.
type Shapes = tuple[list[int], list[int], list[int]]
_KEYS = ("min_shape", "opt_shape", "max_shape")

expect(partitioning, construct_submodule_inputs="module, ...")


def input_for(shapes: Shapes, dtype: torch.dtype) -> Any:
    """Given as `opt_shape`, the typical size would be ignored for the trace's example. In `profiles` it is not."""
    # With no `torch_tensor`, an Input makes a random example that nothing reads.
    if shapes[0] == shapes[2]:
        return Input(shape=shapes[0], dtype=dtype, torch_tensor=None)
    return Input(profiles=[_as_keywords(shapes)], dtype=dtype, torch_tensor=None)


@contextmanager
def profiles_settled_by(settle: Callable[[GraphModule, list[Shapes]], Sequence[Shapes]]) -> Iterator[None]:
    """`settle` gets each part that will be an engine, with the shapes of its inputs, and returns those to use."""
    original = partitioning.construct_submodule_inputs

    def construct(part: GraphModule, **options: Any) -> list[Any]:
        inputs: list[Any] = original(part, **options)
        proposed = [_shapes_of(entry) for entry in inputs]
        for entry, old, new in zip(inputs, proposed, settle(part, proposed), strict=True):
            if new != old:
                entry.shape = _as_keywords(new)
                entry.profiles = entry.profiles and [entry.shape]
        return inputs

    with replaced(partitioning, "construct_submodule_inputs", construct):
        yield


def pin_output_dtypes(program: ExportedProgram) -> None:
    """Autocast leaves outputs in its low precision, but it passes over an op that is given a dtype."""
    output = program.graph.output_node()
    results: list[Any] = list(output.args[0])
    for index, (node, spec) in enumerate(zip(tuple(results), program.graph_signature.output_specs, strict=True)):
        value = node.meta.get("val") if isinstance(node, Node) else None
        if isinstance(value, torch.Tensor) and value.is_floating_point():
            with program.graph.inserting_before(output):
                cast = program.graph.call_function(torch.ops.aten._to_copy.default, (node,), {"dtype": value.dtype})
            cast.meta.update(node.meta)
            results[index], spec.arg = cast, type(spec.arg)(cast.name)
    output.args = (tuple(results),)
    program.graph_module.recompile()


def raise_load_error(path: Path) -> None:
    """Load the file beneath `torch.export.load`, which also puts an error of its own in place of the cause."""
    load_pt2(str(path))


def _as_keywords(shapes: Shapes) -> dict[str, tuple[int, ...]]:
    return dict(zip(_KEYS, map(tuple, shapes), strict=True))


def _shapes_of(entry: Any) -> Shapes:
    is_dynamic = isinstance(entry.shape, dict)
    low, usual, high = ([int(size) for size in (entry.shape[key] if is_dynamic else entry.shape)] for key in _KEYS)
    return low, usual, high
