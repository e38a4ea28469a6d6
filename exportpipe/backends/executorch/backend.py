"""The backend's face: what it can do here, and how its artifacts load."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from exportpipe.backends.base import Backend, Built, Lowering, Runner, missing_packages
from exportpipe.problems import Problem

CONTRACT_METHOD = "exportpipe_contract"
_RUNTIME_BACKENDS = {"xnnpack": "XnnpackBackend", "coreml": "CoreMLBackend", "vulkan": "VulkanBackend"}


class ExecuTorch(Backend):
    suffix = ".pte"
    one_file = True
    shares_state = True

    def cannot_lower(self) -> Problem | None:
        from exportpipe._upstream.versions import unsupported

        if self.options["delegate"] == "coreml" and (missing := missing_packages("coreml", "coremltools")):
            return missing
        return unsupported("executorch", "exportpipe.backends.executorch.preload")

    def cannot_run(self) -> Problem | None:
        from executorch.runtime import Runtime

        needed = _RUNTIME_BACKENDS.get(self.options["delegate"])
        if needed is None or Runtime.get().backend_registry.is_available(needed):
            return None
        advice = "run `exportpipe verify` on a machine whose ExecuTorch has it"
        return Problem("cannot-run-here", f"this machine's ExecuTorch runtime has no {needed}", suggestion=advice)

    def lower(self, job: Lowering) -> Built:
        from exportpipe.backends.executorch.lowering import lower

        return lower(job, self.options)

    def open(self, paths: Mapping[str, Path], threads: int | None) -> dict[str, Runner]:
        from executorch.runtime import Runtime

        from exportpipe._upstream.executorch_runtime import set_threads

        if threads:
            set_threads(threads)
        program = Runtime.get().load_program(next(iter(paths.values())))
        # Loading a method sets its state, so all are loaded before any runs.
        methods = {name: program.load_method(name) for name in paths}
        return {name: partial(_execute, program, method) for name, method in methods.items()}

    @classmethod
    def read_contract(cls, path: Path) -> str | None:
        from executorch.runtime import Runtime

        from exportpipe._upstream.executorch_runtime import constant_of

        program = Runtime.get().load_program(path)
        return constant_of(program.load_method(CONTRACT_METHOD)) if CONTRACT_METHOD in program.method_names else None

    def bundle(self, path: Path, samples: Iterable[tuple[str, Any, Any]]) -> None:
        from exportpipe.backends.executorch.bundling import write_bundle

        write_bundle(path, samples)


def _execute(program: Any, method: Any, flat: Any) -> Any:
    """Holding the program keeps the method's memory alive."""
    return method.execute(list(flat))
