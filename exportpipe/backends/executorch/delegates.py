"""What each delegate takes from a graph."""

from collections.abc import Mapping
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node

from exportpipe._upstream import partitioners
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
        return manager.to_backend(partitioners.coreml())


class Vulkan(Delegate):
    name = "vulkan"

    def take(self, manager: Any) -> Any:
        return manager.to_backend(partitioners.vulkan())


def delegate_for(options: Mapping[str, Any], job: Lowering) -> Delegate:
    from exportpipe.backends.executorch.xnnpack import Xnnpack

    kinds = {kind.name: kind for kind in (Delegate, Xnnpack, CoreML, Vulkan)}
    return kinds[options["delegate"]](options, job)
