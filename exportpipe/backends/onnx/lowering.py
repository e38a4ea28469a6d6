"""From captured programs to ONNX files with the config's names."""

import base64
import io
from collections.abc import Mapping
from typing import Any

import numpy
import onnx_ir
from torch.export import ExportedProgram

from exportpipe._upstream import programs
from exportpipe._upstream.exporting import env_of
from exportpipe._upstream.onnx_export import decompositions, translate
from exportpipe.backends.base import Built, Lowering, nothing_quantized
from exportpipe.backends.onnx.backend import CONTRACT_KEY, STATE_KEY
from exportpipe.backends.onnx.translations import translations
from exportpipe.config.repairs import SEVEN_BITS
from exportpipe.findings import Repair
from exportpipe.problems import Problem, ProblemError
from exportpipe.rewrites import complex_numbers, idle_masks
from exportpipe.rewrites.edge_values.exponentials import exact_sigmoids

# Protobuf cannot write a file of 2 GiB.
EXTERNAL_DATA_FROM = 2_000_000_000


def lower(job: Lowering, options: Mapping[str, Any]) -> Built:
    built, scheme = Built(), options.get("quantize")
    kinds = ["onnx"] if scheme == "static_int8" else ["onnx", "onnx_in_floats"]
    for method, program in job.programs.items():
        signature = job.contract.methods[method]
        job.edit("idle_masks", program, idle_masks.apply)
        nodes = complex_numbers.complex_nodes(program) if job.rewriter.allows("complex_numbers") else []
        if complex_numbers.are_beyond_onnx(nodes):
            job.note("complex_numbers", nodes)
            program = complex_numbers.without_complex(program)
        program = programs.decompose(program, job.rewrites(*kinds), decompositions(options.get("opset")))
        job.edit("edge_values", program, exact_sigmoids, optimization=False)
        buffers = {spec.target: programs.value_of(program, spec) for spec in programs.stored(program).values()}
        state = {f"state.{name}": buffers[name] for name in signature.state}
        programs.state_as_arguments(program, signature.state)
        overrides = translations(program, job)
        programs.drop_unused_weights(program)
        model = translate(program, options.get("opset"), overrides)
        if (opset := model.opset_imports[""]) != options.get("opset", opset):
            raise ProblemError(Problem("lowering-failed", f"the model does not convert to opset {options['opset']}"))
        _rename_sampling_modes(model, opset)
        inputs = [*(declared.name for declared in signature.inputs), *state]
        _name(model, program, inputs, [*signature.outputs, *(f"next_{name}" for name in state)])
        model.metadata_props[CONTRACT_KEY] = job.contract.text(method)
        if state:
            model.metadata_props[STATE_KEY] = _packed(state)
        path = job.paths[method]
        size = sum(value.const_value.nbytes for value in model.graph.initializers.values())
        onnx_ir.save(model, path, external_data=f"{path.name}.data" if size >= EXTERNAL_DATA_FROM else None)
        if scheme:
            from exportpipe.backends.onnx.quantizing import quantize

            seven_bits = scheme == "static_int8" and job.optimize and job.rewriter.allows(SEVEN_BITS)
            job.repairs += [Repair(SEVEN_BITS, None, optimization=True)] * seven_bits
            examples = ([*flat, *state.values()] for flat in job.examples(method))
            if not quantize(path, scheme, inputs, examples, seven_bits):
                raise ProblemError(nothing_quantized(scheme))
        built.details["opset"] = opset
    return built


def _rename_sampling_modes(model: Any, opset: int) -> None:
    """Opset 20 renamed them, and the version converter does not look inside branches."""
    for node in onnx_ir.traversal.RecursiveGraphIterator(model.graph):
        if node.op_type == "GridSample" and opset >= 20 and "mode" in node.attributes:
            node.attributes["mode"] = onnx_ir.AttrString("mode", node.attributes["mode"].as_string().removeprefix("bi"))


def _name(model: Any, program: ExportedProgram, inputs: list[str], outputs: list[str]) -> None:
    """Give inputs, outputs and axes the config's names, and drop the notes that hold this machine's paths."""
    env, graph = env_of(program), model.graph
    if clash := set(inputs) & set(outputs):
        message = f"in ONNX an input and an output cannot both be named `{min(clash)}`"
        raise ProblemError(Problem("outputs", message, suggestion="name the output under `outputs`"))
    nodes = list(onnx_ir.traversal.RecursiveGraphIterator(graph))
    values = [*graph.inputs, *graph.initializers.values(), *(value for node in nodes for value in node.outputs)]
    values += [value for inner in graph.subgraphs() for value in inner.inputs]
    taken = {*inputs, *outputs}
    for value in values:
        value.metadata_props.clear()
        if value.name in taken:
            value.name = f"{value.name}.inner"
        if value.shape is not None:
            sizes = [size if isinstance(size, int) else _axis_name(size.value, env) for size in value.shape]
            value.shape = onnx_ir.Shape(sizes)
    for holder in (*nodes, graph, model):
        holder.metadata_props.clear()
    for value, name in (*zip(graph.inputs, inputs, strict=True), *zip(graph.outputs, outputs, strict=True)):
        value.name = name


def _axis_name(text: str | None, env: Any) -> str | None:
    exact = {str(symbol): str(size) for symbol, size in env.meaning.items()}
    return text and (exact.get(text) or env.in_config_names(text))


def _packed(state: Mapping[str, Any]) -> str:
    numpy.savez_compressed(buffer := io.BytesIO(), **{name: tensor.cpu().numpy() for name, tensor in state.items()})
    return base64.b64encode(buffer.getvalue()).decode()
