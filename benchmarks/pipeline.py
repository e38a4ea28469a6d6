"""Whole processes, in turns: exportpipe with its default validation against the plain script."""

import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import psutil

from benchmarks.common import EXPORTPIPE, OUT, PLAIN, PRETRAINED, ROOT, execute, in_turns, show

CASES = ROOT / "tests" / "cases"
# The cases that the plain script gets right on all four targets.
EASY_CASES = ["batch_one_example", "bilinear_scale", "ceil_pool", "mask_select", "pad_to_fixed"]
EASY_CASES += ["scaled_residual", "unet_skip"]
SMALL = ROOT / "configs" / "classifier.yaml"
FOLDER = OUT / "pipeline"
AUDIO_EXAMPLES = [f"{ROOT}/configs/models/audio.py:AudioNet", "--input", "x=1,1,20001", "--input", "x=1,1,30000"]


def ours(*arguments: object) -> None:
    execute(*EXPORTPIPE, "run", *arguments, "--out", FOLDER)


def plain(config: object, *targets: str) -> None:
    execute(*PLAIN, config, FOLDER / "plain" / str(abs(hash(config))), *targets)


def peak_memory(*command: object) -> float:
    """In MB: the most that the process and its descendants held together, with shared pages counted once."""
    process, peak = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in [process, *process.children(recursive=True)]))
        threading.Event().wait(0.05)
    return peak / 1e6


def main() -> None:
    rows = []

    def compare(work: str, rounds: int, theirs: partial[None], our: partial[None]) -> float:
        script, own = in_turns(rounds, theirs, our)
        rows.append([work, f"{script:.2f} s", f"{own:.2f} s", f"{script / own:.1f}x"])
        return script

    def all_plain() -> None:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(plain, cases))

    cases, minilm = [CASES / f"{name}.yaml" for name in EASY_CASES], PRETRAINED / "minilm.yaml"
    small = CASES / "scaled_residual.yaml"
    xnnpack = ["--force", "--target", "executorch"]
    for label, config in (("one small config", small), ("classifier", SMALL), ("MiniLM", minilm)):
        compare(f"{label}, cold, XNNPACK", 3, partial(plain, config, "executorch"), partial(ours, config, *xnnpack))
    compare(f"{len(cases)} cases, four targets each", 1, partial(all_plain), partial(ours, *cases, "--force"))
    ours(small, "--target", "executorch")
    compare("nothing changed", 3, partial(plain, small, "executorch"), partial(ours, small, "--target", "executorch"))
    memory = [peak_memory(*PLAIN, minilm, FOLDER / "plain", "executorch")]
    memory.append(peak_memory(*EXPORTPIPE, "run", minilm, *xnnpack, "--out", FOLDER))
    rows.append(["MiniLM, peak memory", *(f"{size:.0f} MB" for size in memory), f"{memory[1] / memory[0]:.2f} of it"])
    show("The pipeline", ["work", "plain script", "exportpipe", "ratio"], rows)
    _other_commands()


def _other_commands() -> None:
    many = FOLDER / "many"
    shutil.copytree(ROOT / "configs" / "models", many / "models", dirs_exist_ok=True)
    shipped = [path for path in sorted((ROOT / "configs").glob("*.yaml")) if "extends" not in path.read_text()]
    for index in range(200):
        shutil.copy(shipped[index % len(shipped)], many / f"config_{index}.yaml")
    audio = ROOT / "configs" / "audio.yaml"
    ours(audio)
    commands = {
        "check, one config": [*EXPORTPIPE, "check", audio],
        "check, 200 configs": [*EXPORTPIPE, "check", many],
        "plan": [*EXPORTPIPE, "plan", audio],
        "run, audio, nothing changed": [*EXPORTPIPE, "run", audio, "--out", FOLDER],
        "verify, audio, four targets": [*EXPORTPIPE, "verify", audio, "--out", FOLDER],
        "init, audio": ["sh", "-c", 'cd "$(mktemp -d -p "$0")" && "$@"', FOLDER, *EXPORTPIPE, "init", *AUDIO_EXAMPLES],
        "Python: import and load": [
            sys.executable,
            "-c",
            f"import exportpipe; exportpipe.load('{FOLDER}/audio/portable.pte')",
        ],
        "Python: import torch": [sys.executable, "-c", "import torch"],
    }
    times = in_turns(3, *(partial(execute, *command) for command in commands.values()))
    show(
        "Other commands", ["command", "seconds"], [[name, f"{t:.2f}"] for name, t in zip(commands, times, strict=True)]
    )
