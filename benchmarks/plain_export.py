"""The baseline: what a careful user writes with upstream's default calls. One process, checked on five shapes.

    python benchmarks/plain_export.py CONFIG OUT [TARGET...] [--no-check]

It reads the model, the dims and the inputs from a config, so that both sides do the same job, and imports
nothing from exportpipe.
"""

import importlib
import os
import sys
from pathlib import Path
from typing import Any

import torch
import yaml
from torch.utils._pytree import tree_leaves

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class Method(torch.nn.Module):
    """Flat tensors in and out."""

    def __init__(self, model: torch.nn.Module, call: str, spec: dict[str, Any]) -> None:
        super().__init__()
        self.module, self.spec = model if call == "forward" else model.get_submodule(call), spec

    def forward(self, *flat: torch.Tensor) -> tuple[torch.Tensor, ...]:
        tensors = iter(flat)
        inputs = {
            name: given["const"] if "const" in given else [next(tensors)] if "list" in given else next(tensors)
            for name, given in self.spec["inputs"].items()
        }
        result = self.module(**inputs)
        if isinstance(result, torch.Tensor) or "outputs" not in self.spec:
            return tuple(tree_leaves(result))
        return tuple(result[key] for key in self.spec["outputs"].values())

    @property
    def tensors(self) -> list[dict[str, Any]]:
        return [given.get("list", [given])[0] for given in self.spec["inputs"].values() if "const" not in given]

    def example(self, sizes: dict[str, int]) -> tuple[torch.Tensor, ...]:
        def make(given: dict[str, Any]) -> torch.Tensor:
            shape = [sizes.get(size, size) for size in given["shape"]]
            if "fill" in given:
                return torch.ones(shape, dtype=torch.int64)
            return torch.randint(*given["range"], shape) if "dtype" in given else torch.randn(shape)

        return tuple(map(make, self.tensors))


def load_methods(path: Path) -> tuple[dict[str, Any], dict[str, Method]]:
    config = yaml.safe_load(path.read_text())
    source, attributes = config["model"]["entrypoint"].split(":")
    sys.path.insert(0, str((path.parent / source).parent))
    factory: Any = importlib.import_module(Path(source).stem if source.endswith(".py") else source)
    for attribute in attributes.split("."):
        factory = getattr(factory, attribute)
    torch.manual_seed(0)
    model = factory(*config["model"].get("args", []), **config["model"].get("kwargs", {})).eval()
    methods = config.get("methods", {"forward": config})
    return config, {name: Method(model, spec.get("call", "forward"), spec).eval() for name, spec in methods.items()}


def five_shapes(dims: dict[str, Any]) -> list[dict[str, int]]:
    def at(dim: dict[str, int], share: float) -> int:
        step = dim.get("multiple_of", 1)
        return dim["min"] + int((dim["max"] - dim["min"]) * share) // step * step

    return [{name: at(dim, share) for name, dim in dims.items()} for share in (0, 0.25, 0.5, 0.75, 1)]


def export(method: Method, dims: dict[str, Any]) -> torch.export.ExportedProgram:
    ranges = {name: torch.export.Dim.DYNAMIC(min=dim["min"], max=dim["max"]) for name, dim in dims.items()}
    shapes = tuple({axis: ranges[s] for axis, s in enumerate(t["shape"]) if s in ranges} for t in method.tensors)
    example = method.example({name: max(dim["opt"], 2) for name, dim in dims.items()})
    return torch.export.export(method, example, dynamic_shapes=(shapes,))


def build(target: str, method: Method, dims: dict[str, Any], stem: Path) -> Any:
    """Returns a function that loads the file and gives a function from flat inputs to flat outputs."""
    program = export(method, dims)
    if target == "pt2":
        torch.export.save(program, path := stem.with_suffix(".pt2"))
        return lambda: torch.export.load(path).module()
    if target == "onnx":
        torch.onnx.export(program, f=(path := stem.with_suffix(".onnx")))
        return lambda: open_onnx(path)
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    partitioners = [XnnpackPartitioner()] if target == "executorch" else []
    # Without these flags the artifact would refuse a long input to a convolution.
    with torch.backends.mkldnn.flags(enabled=False), torch.backends.nnpack.flags(enabled=False):
        lowered = to_edge_transform_and_lower(program, partitioner=partitioners).to_executorch()
    with (path := stem.with_suffix(".pte")).open("wb") as file:
        lowered.write_to_file(file)
    return lambda: open_pte(path)


def open_onnx(path: Path, threads: int = 0) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    names = [node.name for node in session.get_inputs()]
    return lambda *flat: [
        *map(torch.from_numpy, session.run(None, dict(zip(names, (t.numpy() for t in flat), strict=True))))
    ]


def open_pte(path: Path, name: str = "forward") -> Any:
    from executorch.runtime import Runtime

    program = Runtime.get().load_program(path)
    method = program.load_method(name)
    return lambda *flat, keep_alive=program: method.execute(flat)


@torch.no_grad()
def main(path: Path, out: Path, *words: str) -> None:
    config, methods = load_methods(path)
    out.mkdir(parents=True, exist_ok=True)
    for target in [word for word in words if word != "--no-check"] or config["backends"]:
        for name, method in methods.items():
            load = build(target, method, config["dims"], out / f"{target}-{name}")
            if "--no-check" not in words:
                run = load()
                for inputs in map(method.example, five_shapes(config["dims"])):
                    torch.testing.assert_close(tuple(run(*inputs)), method(*inputs), rtol=1e-3, atol=1e-3)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
