"""The XNNPACK delegate."""

from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from exportpipe._upstream.names import aten
from exportpipe._upstream.xnnpack_ops import axis_ops_get_the_usual_layout, xnnpack_partitioner
from exportpipe.backends.executorch.delegates import Delegate
from exportpipe.rewrites.applying import Table
from exportpipe.rewrites.delegate_limits import is_mishandled
from exportpipe.rewrites.sizes import always


class Xnnpack(Delegate):
    name = "xnnpack"

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.partitioner = xnnpack_partitioner()
        self.configs = self.partitioner.target_partitioner_configs
        if self.job.rewriter.allows("delegate_limits"):
            for config in self.configs.values():
                config.check_constraints = self._within_limits(config)

    def quantized(self, program: ExportedProgram, method: str) -> ExportedProgram:
        if not (scheme := self.options.get("quantize")):
            return program
        from exportpipe.backends.executorch.quantizing import quantize

        return quantize(program, scheme, self.job.examples(method))

    def decompositions(self, default: Table) -> Table:
        def matmul(a: torch.Tensor, b: torch.Tensor) -> Any:
            is_batched = a.ndim == b.ndim == 4 and all(
                always(m == n) for m, n in zip(a.shape[:2], b.shape[:2], strict=True)
            )
            is_whole = (
                is_batched and a.dtype is torch.float32 and self.job.optimize and self.job.rewriter.allows("attention")
            )
            return NotImplemented if is_whole else default[aten("matmul")](a, b)

        def linear(x: torch.Tensor, *rest: Any) -> Any:
            # Outside the delegate, the kernel takes no vector.
            return aten("linear")(x.unsqueeze(0), *rest).squeeze(0) if x.ndim == 1 else NotImplemented

        whole = {aten(name) for name in ("max_pool2d", "hardswish", "upsample_bilinear2d.vec")}
        ours: Table = {aten("matmul"): matmul, aten("linear"): linear}
        return {op: function for op, function in default.items() if op not in whole} | ours

    def runs(self, node: Node, program: ExportedProgram) -> bool:
        config = self.configs.get(getattr(node.target, "__name__", None))
        # The partitioner does not look inside branches and loops.
        return node.graph is program.graph and config is not None and bool(config.check_constraints(node, program))

    def take(self, manager: Any) -> Any:
        with axis_ops_get_the_usual_layout():
            return manager.to_backend(self.partitioner)

    def _within_limits(self, config: Any) -> Any:
        accepts, state = config.check_constraints, self.job.contract.state

        def freezes_state(node: Node, program: ExportedProgram) -> bool:
            """The delegate stores as a constant each buffer that it takes with a node."""
            buffers = program.graph_signature.inputs_to_buffers
            return bool(state) and any(
                buffers.get(taken.name) in state for taken in config.get_partition(node, program)
            )

        def check(node: Node, program: ExportedProgram) -> bool:
            if not accepts(node, program):
                return False
            if mishandled := is_mishandled(node) or freezes_state(node, program):
                self.job.note("delegate_limits", [node])
            return not mishandled

        return check
