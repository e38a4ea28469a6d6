"""From captured programs to a `.pte`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch
from torch.export import ExportedProgram

from exportpipe._upstream import edge, programs
from exportpipe._upstream.branch_memory import branch_results_keep_their_memory
from exportpipe._upstream.exporting import env_of
from exportpipe._upstream.names import pytree
from exportpipe._upstream.pass_speed import faster_passes
from exportpipe._upstream.scan_emission import scans_resize_their_tensors
from exportpipe._upstream.shape_env import AuditedShapeEnv
from exportpipe._upstream.tied_weights import ALIGNMENT, tied_weights_stored_once
from exportpipe.backends.base import Block, Built, Lowering
from exportpipe.backends.executorch.backend import CONTRACT_METHOD
from exportpipe.backends.executorch.delegates import delegate_for
from exportpipe.backends.executorch.preparing import prepare
from exportpipe.shapes.expr import const


def lower(job: Lowering, options: Mapping[str, Any]) -> Built:
    delegate = delegate_for(options, job)
    prepared = {name: prepare(name, job, delegate) for name in job.programs}
    with (
        edge.every_tensor_contiguous(),
        edge.memory_planned_for_the_domain([*map(env_of, prepared.values())]),
        edge.data_sizes_keep_their_facts(),
        scans_resize_their_tensors(),
        branch_results_keep_their_memory(),
        edge.views_alias_only_where_sizes_agree(),
        tied_weights_stored_once(),
        faster_passes(),
    ):
        manager = edge.to_edge(prepared, {CONTRACT_METHOD: job.contract.text()})
        manager = delegate.take(manager)
        for name in prepared:
            _start_from_the_models_state(manager.exported_program(name), job.contract.state)
        shared = len(prepared) > 1 and bool(job.contract.state)
        final = edge.to_executorch(manager, shared, ALIGNMENT)
    with next(iter(job.paths.values())).open("wb") as file:
        final.write_to_file(file)
    built = _read_back(final.executorch_program, prepared)
    built.memory_blocks = {name: _blocks(final.exported_program(name), env_of(prepared[name])) for name in prepared}
    return built


def _blocks(program: ExportedProgram, env: AuditedShapeEnv) -> list[Block]:
    blocks = {}
    for node in program.graph.nodes:
        specs, values = (pytree.tree_leaves(node.meta.get(key)) for key in ("spec", "val"))
        for spec, value in zip(specs, values, strict=False):
            if getattr(spec, "mem_offset", None) is not None and type(spec).__name__ == "TensorSpec":
                size = getattr(value, "numel", int)() * spec.dtype.itemsize
                is_declared = isinstance(size, torch.SymInt) and env.is_declared(size.node.expr)
                formula = env.expr_of(size.node.expr) if is_declared else None
                blocks[id(spec)] = Block(formula or const(spec.allocated_memory), *spec.lifetime)
    return list(blocks.values())


def _start_from_the_models_state(program: ExportedProgram, state: Any) -> None:
    """By default a mutated buffer starts as whatever was in memory."""
    for node, spec in programs.stored(program).items():
        if spec.target in state:
            node.meta["et_init_buffer"] = True


def _read_back(program: Any, methods: Mapping[str, Any]) -> Built:
    built, outside, partitions = Built(), Counter[str](), 0
    for plan in (plan for plan in program.execution_plan if plan.name in methods):
        built.bounds[plan.name] = [list(plan.values[index].val.sizes) for index in plan.inputs]
        built.planned_memory[plan.name] = sum(plan.non_const_buffer_sizes)
        names = [f"{op.name}.{op.overload}".removesuffix(".") for op in plan.operators]
        calls = (instruction.instr_args for chain in plan.chains for instruction in chain.instructions)
        outside.update(names[call.op_index] for call in calls if hasattr(call, "op_index"))
        partitions += len(plan.delegates)
    built.details = {
        "kernels": sorted(outside),
        "delegate_partitions": partitions,
        "ops_outside_delegate": {
            name: n for name, n in outside.most_common() if name.endswith("out") or "copy" in name
        },
    }
    return built
