"""AOTInductor: a package with a compiled shared library."""

import hashlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from exportpipe.backends import archive
from exportpipe.backends.base import Backend, Built, Lowering, Runner
from exportpipe.backends.pt2 import module_runner
from exportpipe.problems import Problem


class Aoti(Backend):
    suffix = ".pt2"
    checking_threads = 2

    @property
    def uses_gpu(self) -> bool:
        return self.options.get("device") == "cuda"

    @property
    def writes_in_place(self) -> bool:
        return not self.uses_gpu

    def cannot_build(self) -> Problem | None:
        import torch

        compiler = os.environ.get("CXX", "clang++" if os.uname().sysname == "Darwin" else "g++")
        if shutil.which(compiler) is None:
            advice = "install one, such as with `apt install g++`, or point CXX at yours"
            return Problem(
                "backend-unavailable",
                f"AOTInductor needs a C++ compiler; `{compiler}` was not found",
                suggestion=advice,
            )
        if self.uses_gpu and not torch.cuda.is_available():
            advice = "build on a machine with an NVIDIA GPU, or set `device: cpu`"
            return Problem("backend-unavailable", "`device: cuda` needs a GPU, and torch sees none", suggestion=advice)
        return None

    def cannot_lower(self) -> Problem | None:
        from exportpipe._upstream.versions import unsupported

        return unsupported("torch", "exportpipe._upstream.inductor")

    def lower(self, job: Lowering) -> Built:
        from torch.export.passes import move_to_device_pass

        from exportpipe._upstream import inductor, programs
        from exportpipe.rewrites import scan_sizes

        fingerprint = hashlib.sha256()
        for method, program in job.programs.items():
            program = programs.decompose(program, job.rewrites("aoti"), {})
            job.edit("recurrent", program, scan_sizes.apply, optimization=False)
            programs.drop_unused_weights(program)
            inductor.compile_package(move_to_device_pass(program, self.options["device"]), job.paths[method])
            archive.embed(job.paths[method], job.contract.text(method))
            fingerprint.update(inductor.generated_source(job.paths[method]))
        return Built(fingerprint=fingerprint.hexdigest())

    def open(self, paths: Mapping[str, Path], threads: int | None) -> dict[str, Runner]:
        from exportpipe._upstream.inductor import load_package

        device = self.options.get("device", "cpu")
        return {method: module_runner(load_package(str(path)), device) for method, path in paths.items()}

    @classmethod
    def read_contract(cls, path: Path) -> str | None:
        return archive.embedded(path)
