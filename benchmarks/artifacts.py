"""Our artifacts against eager and against upstream's default recipes, on one thread."""

import json
import statistics
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from executorch.exir._serialize._program import deserialize_pte_binary

from benchmarks import plain_export
from benchmarks.common import EXPORTPIPE, OUT, PLAIN, PRETRAINED, execute, in_turns, show
from exportpipe._upstream.executorch_runtime import set_threads

# Config, method, the usual shape, then a large one.
ROWS: list[tuple[Any, ...]] = [
    ("minilm", "forward", {"batch": 1, "tokens": 128}, {"batch": 8, "tokens": 512}),
    ("wav2vec2", "forward", {"samples": 48_000}, {"samples": 160_000}),
    ("whisper", "encode", {}),
    ("whisper", "decode", {"tokens": 32}, {"tokens": 448}),
    ("distilgpt2", "forward", {"tokens": 64}, {"tokens": 1024}),
    ("dinov2", "forward", {"height": 224, "width": 224}, {"height": 504, "width": 504}),
    ("resnet18", "forward", {"batch": 1, "height": 224, "width": 224}, {"batch": 8, "height": 512, "width": 512}),
]
HEADERS = ["model", "shape", "eager", "default .pte", "our .pte", "default ONNX", "our ONNX"]
HEADERS += [".pte vs default", ".pte vs eager", "ONNX vs default"]


def planned(path: Path, method: str) -> int:
    plans = deserialize_pte_binary(path.read_bytes()).program.execution_plan
    return next(sum(plan.non_const_buffer_sizes) for plan in plans if plan.name == method)


@torch.no_grad()
def main(rows: Sequence[tuple[Any, ...]] = ROWS, folder: Path = PRETRAINED) -> None:
    torch.set_num_threads(1)
    set_threads(1)
    timings, sizes, gains = [], [], []
    for name, method, *shapes in rows:
        config, plain = folder / f"{name}.yaml", OUT / "plain" / name
        theirs = [plain / f"executorch-{method}.pte", plain / f"onnx-{method}.onnx"]
        if not all(path.exists() for path in theirs):
            execute(*PLAIN, config, plain, "executorch", "onnx", "--no-check")
        execute(*EXPORTPIPE, "run", config, "--out", OUT, "--target", "executorch", "--target", "onnx")
        targets = json.loads((OUT / name / "report.json").read_text())["targets"]
        ours = [OUT / name / targets[target]["artifacts"][method] for target in ("executorch", "onnx")]
        eager = plain_export.load_methods(config)[1][method]
        runners = [eager, plain_export.open_pte(theirs[0]), plain_export.open_pte(ours[0], method)]
        runners += [plain_export.open_onnx(path, threads=1) for path in (theirs[1], ours[1])]
        label = name if method == "forward" else f"{name} {method}"
        for index, shape in enumerate(shapes):
            calls = [partial(run, *eager.example(shape)) for run in runners]
            in_turns(1, *calls)
            ms = [1000 * seconds for seconds in in_turns(3 if index else 7, *calls, at_least=0.1)]
            ratios = [f"{ms[a] / ms[b]:.2f}x" for a, b in ((1, 2), (0, 2), (3, 4))]
            timings.append([label, "x".join(map(str, shape.values())), *(f"{time:.1f}" for time in ms), *ratios])
            gains += [ms[1] / ms[2]] * (index == 0 and name != "resnet18")
        figures = [planned(theirs[0], "forward"), planned(ours[0], method)]
        figures += [theirs[0].stat().st_size, ours[0].stat().st_size]
        sizes.append([label, *(f"{figure / 1e6:.1f}" for figure in figures)])
    show("Latency in ms", HEADERS, timings)
    print(f"\nGeometric mean of the transformer rows at their usual shape: {statistics.geometric_mean(gains):.2f}x")
    show("ExecuTorch, in MB", ["model", "default plan", "our plan", "default file", "our file"], sizes)
