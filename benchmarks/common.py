"""What the benchmarks share."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from tabulate import tabulate

ROOT = Path(__file__).parent.parent
OUT = ROOT / "build" / "bench"
PRETRAINED = ROOT / "configs" / "pretrained"
EXPORTPIPE = [sys.executable, "-m", "exportpipe"]
PLAIN = [sys.executable, ROOT / "benchmarks" / "plain_export.py"]


def execute(*command: object) -> None:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stdout[-2000:]}{result.stderr[-2000:]}")


def in_turns(rounds: int, *calls: Callable[[], object], at_least: float = 0) -> list[float]:
    """The median seconds of each call. They take turns, so that a noisy moment hits all alike."""

    def seconds(call: Callable[[], object]) -> float:
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < at_least or not count:
            call()
            count += 1
        return elapsed / count

    return [statistics.median(times) for times in zip(*([*map(seconds, calls)] for _ in range(rounds)), strict=True)]


def show(title: str, headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(f"\n{title}\n\n{tabulate(rows, headers, 'github', disable_numparse=True)}", flush=True)
