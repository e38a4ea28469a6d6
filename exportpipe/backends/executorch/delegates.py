"""What each delegate takes from a graph."""

from collections.abc import Mapping
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node

from exportpipe.backends.base import Lowering
from exportpipe.rewrites.applying import Table


class Delegate:
    """With no delegate, the portable kernels run everything."""

    name = "portable"

    def __init__(self, options: Mapping[str, Any], job: Lowering) -> None:
        self.options, self.job = options, job

    def quantized(self, program: ExportedProgram, method: str) -> ExportedProgram:
        return program

    def decompositions(self, default: Table) -> Table:
        """Without those of ops that the delegate would rather have whole."""
        return dict(default)

    def runs(self, node: Node, program: ExportedProgram) -> bool:
        """Whether the delegate will take this node, which has no kernel outside it."""
        return False

    def take(self, manager: Any) -> Any:
        return manager


class CoreML(Delegate):
    name = "coreml"

    def take(self, manager: Any) -> Any:
        import coremltools
        from executorch.backends.apple.coreml.compiler import CoreMLBackend
        from executorch.backends.apple.coreml.partition import CoreMLPartitioner

        # Core ML would compute in float16.
        specs = CoreMLBackend.generate_compile_specs(compute_precision=coremltools.precision.FLOAT32)
        return manager.to_backend(CoreMLPartitioner(compile_specs=specs, take_over_mutable_buffer=False))


class Vulkan(Delegate):
    name = "vulkan"

    def take(self, manager: Any) -> Any:
        from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner

        return manager.to_backend(VulkanPartitioner({"require_dynamic_shapes": True}))


def delegate_for(options: Mapping[str, Any], job: Lowering) -> Delegate:
    from exportpipe.backends.executorch.xnnpack import Xnnpack

    kinds = {kind.name: kind for kind in (Delegate, Xnnpack, CoreML, Vulkan)}
    return kinds[options["delegate"]](options, job)
