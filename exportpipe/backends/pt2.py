"""A saved `torch.export` program."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from exportpipe.backends import archive
from exportpipe.backends.base import Backend, Built, Lowering, Runner


class Pt2(Backend):
    suffix = ".pt2"

    @property
    def writes_in_place(self) -> bool:
        return True

    def lower(self, job: Lowering) -> Built:
        import torch

        from exportpipe._upstream import programs
        from exportpipe.rewrites import size_arithmetic

        built = Built()
        for method, program in job.programs.items():
            if rewrites := job.rewrites("pt2"):
                program = programs.decompose(program, rewrites, {})
            job.edit("size_arithmetic", program, size_arithmetic.apply, size_arithmetic.FOR_PT2, optimization=False)
            programs.tidy(program)
            programs.drop_unused_weights(program)
            programs.shrink_examples(program)
            programs.make_shapes_loadable(program)
            torch.export.save(
                program, job.paths[method], extra_files={archive.CONTRACT_FILE: job.contract.text(method)}
            )
            inputs = [
                node.meta["val"] for node in program.graph.nodes if node.name in program.graph_signature.user_inputs
            ]
            limits = program.range_constraints
            built.bounds[method] = [
                [size if isinstance(size, int) else int(limits[size.node.expr].upper) for size in tensor.shape]
                for tensor in inputs
            ]
        return built

    def open(self, paths: Mapping[str, Path], threads: int | None) -> dict[str, Runner]:
        import torch

        return {method: module_runner(torch.export.load(path).module()) for method, path in paths.items()}

    @classmethod
    def read_contract(cls, path: Path) -> str | None:
        return archive.embedded(path)


def module_runner(module: Any, device: Any = None) -> Runner:
    import torch

    device = device or next((tensor.device for tensor in (*module.parameters(), *module.buffers())), None)

    @torch.no_grad()
    def run(flat: Any) -> Any:
        return [output.cpu() for output in module(*(tensor.to(device) for tensor in flat))]

    return run
