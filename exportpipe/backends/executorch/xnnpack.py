"""The XNNPACK delegate."""

from typing import Any

from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from torch.export import ExportedProgram
from torch.fx import Node

from exportpipe._upstream.names import aten
from exportpipe.backends.executorch.delegates import Delegate
from exportpipe.rewrites.delegate_limits import is_mishandled


class Xnnpack(Delegate):
    name = "xnnpack"

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.partitioner = XnnpackPartitioner()
        self.configs = self.partitioner.target_partitioner_configs
        if self.job.rewriter.allows("delegate_limits"):
            for config in self.configs.values():
                config.check_constraints = self._within_limits(config.check_constraints)

    def quantized(self, program: ExportedProgram, method: str) -> ExportedProgram:
        self.program = program
        if not (scheme := self.options.get("quantize")):
            return program
        from exportpipe.backends.executorch.quantizing import quantize

        return quantize(program, scheme, self.job.examples(method))

    def whole_ops(self, program: ExportedProgram) -> set[Any]:
        return {aten(name) for name in ("linear", "max_pool2d", "hardswish", "upsample_bilinear2d.vec")}

    def runs(self, node: Node) -> bool:
        config = self.configs.get(getattr(node.target, "__name__", None))
        is_top_level = node.graph.owning_module is not None
        return is_top_level and config is not None and bool(config.check_constraints(node, self.program))

    def take(self, manager: Any) -> Any:
        return manager.to_backend(self.partitioner)

    def _within_limits(self, accepts: Any) -> Any:
        def check(node: Node, program: ExportedProgram) -> bool:
            if not accepts(node, program):
                return False
            if mishandled := is_mishandled(node):
                self.job.note("delegate_limits", [node])
            return not mishandled

        return check
