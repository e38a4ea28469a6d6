"""A Torch-TensorRT program: engines, and whatever ops they leave to PyTorch. Imports no torch."""

import contextlib
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from exportpipe.backends import archive
from exportpipe.backends.base import Backend, Built, Lowering, Runner, missing_packages
from exportpipe.backends.pt2 import module_runner
from exportpipe.backends.tensorrt.profile import as_data, profile_of
from exportpipe.problems import Problem, summary
from exportpipe.runtime.contract import Contract

LOW_PRECISIONS = {"fp16": "float16", "bf16": "bfloat16"}
_INSTALL = 'on a machine with an NVIDIA GPU, run in the exportpipe checkout: pip install ".[tensorrt]"'


class TensorRT(Backend):
    suffix = ".pt2"

    @property
    def uses_gpu(self) -> bool:
        return True

    @property
    def precision(self) -> str | None:
        if low := LOW_PRECISIONS.get(self.options["precision"]):
            return low
        # TF32 keeps the same ten bits of mantissa as float16.
        if self.options["tf32"]:
            return "float16"
        return "float32" if self.options["truncate_double"] else None

    def cannot_build(self) -> Problem | None:
        import torch

        missing = missing_packages("tensorrt", "torch_tensorrt", "tensorrt")
        reasons = [missing.message] if missing else []
        if not torch.cuda.is_available():
            reasons.append("torch sees no GPU" if torch.version.cuda else "this build of torch has no CUDA support")
        if reason := "; ".join(reasons) or _import_failure():
            return Problem("backend-unavailable", f"TensorRT cannot build here: {reason}", suggestion=_INSTALL)
        return None

    def cannot_lower(self) -> Problem | None:
        from exportpipe._upstream.versions import unsupported

        return unsupported("torch_tensorrt", "exportpipe.backends.tensorrt.lowering")

    def plan(self, contract: Contract) -> dict[str, Any]:
        return {"profile": {method: as_data(profile_of(contract, method)) for method in contract.methods}}

    def lower(self, job: Lowering) -> Built:
        from exportpipe.backends.tensorrt.lowering import lower

        built = lower(job, self.options)
        built.details = self.plan(job.contract) | built.details
        return built

    def open(self, paths: Mapping[str, Path], threads: int | None) -> dict[str, Runner]:
        from exportpipe.backends.tensorrt.loading import gpu, load

        return {method: module_runner(load(path).module(), gpu()) for method, path in paths.items()}

    @classmethod
    def read_contract(cls, path: Path) -> str | None:
        return archive.embedded(path)


def _import_failure() -> str | None:
    try:
        # Without its libraries, the package prints to stdout and raises a bare Exception.
        with contextlib.redirect_stdout(io.StringIO()):
            import torch_tensorrt  # noqa: F401
    except Exception as error:
        return f"torch_tensorrt does not import: {summary(error)}"
    return None
