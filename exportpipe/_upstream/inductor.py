"""AOTInductor's entry points, all of which torch keeps private."""

import re
import zipfile
from pathlib import Path

import torch._inductor
from torch.export import ExportedProgram

from exportpipe._upstream.patching import expect

expect(torch._inductor, aoti_compile_and_package="exported_program, ...", aoti_load_package="path, ...")

load_package = torch._inductor.aoti_load_package


def compile_package(program: ExportedProgram, path: Path) -> None:
    # Inductor's caches do not know the guards that our ledger holds, and it fixes the thread count by default.
    options = {"fx_graph_cache": False, "compile_threads": 1, "cpp.dynamic_threads": True}
    # Planned for our worker's one thread, serial code would lose its `omp single`, and every thread would run it.
    options["cpp.threads"] = 2
    torch._inductor.aoti_compile_and_package(program, package_path=str(path), inductor_configs=options)


def generated_source(path: Path) -> bytes:
    """The package's C++ without its comments, which hold temporary paths."""
    with zipfile.ZipFile(path) as archive:
        names = sorted((name for name in archive.namelist() if name.endswith(".cpp")), key=lambda n: Path(n).suffixes)
        return re.sub(rb"//[^\n]*", b"", b"".join(map(archive.read, names)))
