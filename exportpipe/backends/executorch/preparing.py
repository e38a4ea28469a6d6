"""Decomposes a program into ops that the delegate or a kernel can run, with bounded sizes."""

import math

import torch
from executorch.runtime import Runtime
from torch.export import ExportedProgram
from torch.fx import Node

from exportpipe._upstream import edge, programs
from exportpipe._upstream.names import OpOverload, free_unbacked_symbols, pytree
from exportpipe.backends.base import Lowering
from exportpipe.backends.executorch.delegates import Delegate
from exportpipe.capture.diagnosis import unbounded
from exportpipe.locations import from_stack_trace
from exportpipe.problems import Problem, ProblemError
from exportpipe.rewrites import complex_numbers, constant_folding, gelu, idle_masks, linear, size_arithmetic, views
from exportpipe.rewrites.sizes import extent

_DECOMPOSITION_ROUNDS = 4


def prepare(method: str, job: Lowering, delegate: Delegate) -> ExportedProgram:
    program = job.programs[method]
    job.edit("idle_masks", program, idle_masks.apply)
    if job.rewriter.allows("complex_numbers") and (nodes := complex_numbers.complex_nodes(program)):
        job.note("complex_numbers", nodes)
        program = complex_numbers.without_complex(program)
    program = delegate.quantized(program, method)
    rewrites = job.rewrites("executorch", delegate.name)
    everything = edge.default_decompositions()
    usual = delegate.decompositions(everything)
    kernels = Runtime.get().operator_registry.operator_names
    for _ in range(_DECOMPOSITION_ROUNDS):
        program = programs.decompose(program, rewrites, usual)
        stranded = [
            node
            for node in programs.all_nodes(program)
            if isinstance(node.target, OpOverload)
            and not edge.has_kernel(node.target, kernels)
            and not delegate.runs(node, program)
        ]
        remedies = {n.target: everything.get(n.target) or programs.known_decomposition(n.target) for n in stranded}
        if not job.rewriter.allows("missing_kernels") or all(usual.get(op) is f for op, f in remedies.items()):
            break
        job.note("missing_kernels", (n for n in stranded if remedies[n.target] and n.target not in everything))
        usual |= {op: function for op, function in remedies.items() if function}
    if stranded:
        advice = "decompose the op with a rewrite of your own; see docs/extending.md"
        message = f"ExecuTorch has no kernel for {stranded[0].target}"
        raise ProblemError(Problem("missing-kernel", message, _line(stranded[0]), suggestion=advice, method=method))
    _require_bounded_sizes(program, job, method)
    programs.drop_assertions(program)

    def weights() -> dict[Node, torch.Tensor]:
        stored = programs.stored(program).items()
        return {
            node: programs.value_of(program, spec) for node, spec in stored if spec.target not in job.contract.state
        }

    job.edit("size_arithmetic", program, size_arithmetic.apply, size_arithmetic.FOR_EXECUTORCH, optimization=False)
    job.edit("views", program, views.apply)
    job.edit("constant_folding", program, constant_folding.apply, weights())
    if delegate.name == "xnnpack":
        job.edit("gelu", program, gelu.apply)
        job.edit("linear", program, linear.from_products, weights())
        job.edit("linear", program, linear.per_part, weights())
        job.edit("views", program, views.without_size_arguments)
    views.make_contiguous(program)
    programs.drop_unused_weights(program)
    return program


def _line(node: Node) -> str | None:
    return from_stack_trace(node.stack_trace)


def _require_bounded_sizes(program: ExportedProgram, job: Lowering, method: str) -> None:
    """ExecuTorch would plan an unbounded size for the example's value, and then refuse larger ones."""
    for node in programs.all_nodes(program):
        tensors = [value for value in pytree.tree_leaves(node.meta.get("val")) if isinstance(value, torch.Tensor)]
        for size in (size for tensor in tensors for size in tensor.shape if extent(size)[1] == math.inf):
            known = (job.data_sizes[method].get(str(symbol)) for symbol in free_unbacked_symbols(size))
            raise ProblemError(unbounded(next(filter(None, known), None), _line(node)))
