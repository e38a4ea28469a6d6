"""Compiles and saves each method, and reads back what the file holds."""

import hashlib
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import torch_tensorrt
from torch.export import ExportedProgram
from torch.export.passes import move_to_device_pass

from exportpipe._upstream import programs, tensorrt
from exportpipe._upstream.exporting import env_of
from exportpipe._upstream.names import ASSERTIONS, HigherOrderOperator, OpOverload
from exportpipe._upstream.tensorrt_saving import data_sizes_kept, subgraphs_kept
from exportpipe.backends import archive
from exportpipe.backends.base import Built, Lowering
from exportpipe.backends.tensorrt.engines import Engines
from exportpipe.backends.tensorrt.fingerprint import digest
from exportpipe.backends.tensorrt.loading import gpu, load
from exportpipe.backends.tensorrt.profile import as_data, profile_of, require_no_empty_inputs
from exportpipe.backends.tensorrt.settings import settings_for
from exportpipe.problems import Problem, ProblemError

_ENGINE_CALL = "tensorrt.execute_engine.default"


def lower(job: Lowering, options: Mapping[str, Any]) -> Built:
    built = Built({"engines": {}, "engine_profiles": {}, "ops_in_pytorch": {}})
    digests = []
    for method, path in job.paths.items():
        engines = _compile_and_save(job, method, options)
        saved = load(path)
        ops = _ops_of(saved)
        built.details["engines"][method] = ops.pop(_ENGINE_CALL, 0)
        built.details["engine_profiles"][method] = [as_data(profile) for profile in engines.profiles]
        built.details["ops_in_pytorch"][method] = dict(sorted(ops.items()))
        built.bounds[method] = _greatest_shapes(saved)
        digests += [*engines.digests, digest(saved.graph_module, saved.state_dict | saved.constants)]
    built.fingerprint = hashlib.sha256("".join(digests).encode()).hexdigest()
    return built


def _compile_and_save(job: Lowering, method: str, options: Mapping[str, Any]) -> Engines:
    require_no_empty_inputs(job.contract, method)
    program = programs.decompose(job.programs[method], job.rewrites("tensorrt"), {})
    programs.drop_unused_weights(program)
    if options["precision"] != "fp32":
        tensorrt.pin_output_dtypes(program)
    # The ops that stay in PyTorch must meet the engines' tensors on the GPU.
    program = move_to_device_pass(program, gpu())
    env = env_of(program)
    engines = Engines(env, job.contract.domain, job.data_sizes[method], options["truncate_double"])
    pairs = zip(profile_of(job.contract, method).values(), job.contract.methods[method].inputs, strict=True)
    inputs = [tensorrt.input_for(shapes, getattr(torch, declared.dtype)) for shapes, declared in pairs]
    env.pending_fresh_unbacked_symbols.clear()
    with tempfile.TemporaryDirectory() as scratch, tensorrt.profiles_settled_by(engines.admit):
        settings = settings_for(torch_tensorrt.dynamo.compile, options, Path(scratch))
        compiled = torch_tensorrt.dynamo.compile(program, arg_inputs=inputs, **settings)
    if not engines.profiles:
        raise ProblemError(_no_engine(method, options))
    # A second trace would need the dynamic shapes anew, and fails on sizes such as `batch * length` between two
    # engines. Without one, the file keeps the captured symbols and their ranges.
    contract = {archive.CONTRACT_FILE: job.contract.text(method)}
    with data_sizes_kept(env), subgraphs_kept():
        torch_tensorrt.save(compiled, str(job.paths[method]), retrace=False, extra_files=contract)
    return engines


def _no_engine(method: str, options: Mapping[str, Any]) -> Problem:
    remedies = ["lower `min_block_size`"] * (options["min_block_size"] > 1)
    remedies += ["shorten `torch_executed_ops`"] * bool(options.get("torch_executed_ops"))
    advice = " or ".join(remedies) or "TensorRT converts none of this method's ops; use a `pt2` or `aoti` target"
    message = "no TensorRT engine was built, so every op would run in PyTorch"
    return Problem("no-engine", message, suggestion=advice, method=method)


def _ops_of(program: ExportedProgram) -> Counter[str]:
    targets = (node.target for node in programs.all_nodes(program) if node.target not in ASSERTIONS)
    return Counter(str(target) for target in targets if isinstance(target, OpOverload | HigherOrderOperator))


def _greatest_shapes(program: ExportedProgram) -> list[list[int]]:
    inputs = [node.meta["val"] for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    limits = program.range_constraints
    return [[size if isinstance(size, int) else int(limits[size.node.expr].upper) for size in x.shape] for x in inputs]
