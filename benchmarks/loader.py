"""What `exportpipe.load` adds to a call, over the stock runtime."""

from functools import partial

import torch

import exportpipe
from benchmarks.common import EXPORTPIPE, OUT, ROOT, execute, in_turns, show
from benchmarks.plain_export import open_pte


def main() -> None:
    rows = []
    for name, shapes in (("scaled_residual", {"x": [1, 4, 6]}), ("size_branch", {"a": [4, 3], "b": [5, 3]})):
        execute(*EXPORTPIPE, "run", ROOT / "tests" / "cases" / f"{name}.yaml", "--target", "portable", "--out", OUT)
        path, inputs = OUT / name / "portable.pte", {key: torch.randn(shape) for key, shape in shapes.items()}
        calls = partial(open_pte(path), *inputs.values()), partial(exportpipe.load(path), **inputs)
        stock, checked = (1e6 * seconds for seconds in in_turns(9, *calls, at_least=0.1))
        rows.append([name, len(inputs), f"{stock:.1f}", f"{checked:.1f}", f"{checked - stock:.1f}"])
    show("Microseconds per call", ["model", "inputs", "stock runtime", "exportpipe.load", "added"], rows)
