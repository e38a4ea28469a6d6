"""The command line."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from exportpipe.version import VERSION

_EPILOG = """exit status:
  0  every target passed (optional ones may be skipped or unverified)
  1  a target did not pass, or `diff` found a regression
  2  a bad config or call

first steps:
  exportpipe init model.py:Net --input x=1,3,224,224 --input x=2,3,256,256
  exportpipe run net.yaml"""


def parser(on_argument: Callable[[argparse.Action], None] = lambda _: None) -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="exportpipe",
        description="Turn one YAML file into PyTorch artifacts that are checked over their whole declared range.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        suggest_on_error=True,
    )
    root.add_argument("--version", action="version", version=f"exportpipe {VERSION}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, takes_configs: bool = False) -> Callable[..., None]:
        sub = commands.add_parser(name, help=purpose, description=purpose, suggest_on_error=True)

        def add(*flags: str, **settings: Any) -> None:
            on_argument(sub.add_argument(*flags, **settings))

        if takes_configs:
            add("paths", nargs="+", type=Path, metavar="PATH", help="configs, or folders of them")
            add(
                "--set", action="append", default=[], metavar="KEY=VALUE", help="override a key, as in dims.batch.max=8"
            )
        return add

    run = command("run", "export, lower, reload, validate and report", takes_configs=True)
    verify = command("verify", "validate artifacts that are already built, on this machine", takes_configs=True)
    for add in (run, verify):
        add("--out", type=Path, default=Path("build"), metavar="DIR", help="the output folder (default: build)")
        add("--target", action="append", default=[], metavar="NAME", help="only this target; may be repeated")
        add("-j", "--jobs", type=_positive, metavar="N", help="jobs side by side (default: the number of cores)")
        add("--bench", action="store_true", help="also measure latency beside eager's")
        add(
            "--timeout",
            type=_seconds,
            default=3600,
            metavar="SECONDS",
            help="for each step of a worker (default: 3600)",
        )
        add("-q", "--quiet", action="store_true", help="print only what did not pass")
        add("-v", "--verbose", action="store_true", help="also print progress, repairs, guards and probes")
    run("--force", action="store_true", help="ignore every cached result")
    run("--cache-dir", type=Path, metavar="DIR", help="may be shared between checkouts (default: OUT/.cache)")
    run("--replay", type=Path, metavar="FILE", help="test only the inputs that a failed run saved")
    run("--shard", type=_shard, metavar="I/N", help="run the Ith of N shares of the configs, counting from 1")
    run("--ray", metavar="ADDRESS", help="run on this Ray cluster")

    add = command("check", "find every fault in configs, without running any code", takes_configs=True)
    add(
        "--format",
        choices=["text", "github", "json"],
        default="text",
        help="github annotates lines; json serves editors",
    )
    add("-q", "--quiet", action="store_true", help="print nothing if all is well")

    add = command("plan", "show the export calls, targets and shapes that run would use", takes_configs=True)
    add("--target", action="append", default=[], metavar="NAME", help="only this target; may be repeated")

    add = command("init", "write a first config for a model into the current folder")
    add("entrypoint", metavar="ENTRYPOINT", help="file.py:name or package.module:attr; calling it gives the model")
    add(
        "--input",
        action="append",
        default=[],
        metavar="NAME=SIZES[:DTYPE]",
        help="an example, as in x=1,1,20000 or ids=2,16:int64; repeat it to show what varies",
    )
    add(
        "--example",
        "--data",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="example inputs by name, in a .safetensors, .npz or .pt file",
    )
    add("--arg", action="append", default=[], metavar="[NAME=]VALUE", help="an argument of the entrypoint")
    add("--weights", metavar="FILE", help="a .safetensors file or a state dict")
    add("--method", default="forward", metavar="NAME", help="the method to export (default: forward)")
    add("--name", help="the config's name (default: from the entrypoint)")

    add = command("diff", "show what changed between two reports")
    add("old", type=Path, metavar="OLD", help="a report.json, or its folder")
    add("new", type=Path, metavar="NEW", help="a report.json, or its folder")

    add = command("prune", "delete cached results that have not been used lately")
    add("--cache-dir", type=Path, default=Path("build/.cache"), metavar="DIR", help="default: build/.cache")
    add("--days", type=float, default=14, metavar="N", help="keep what was used in the last N days (default: 14)")
    add("--max-gb", type=float, metavar="N", help="then drop the oldest until the rest fit in N GB")

    command("schema", "print the config's JSON Schema, for editors")
    command("doctor", "show which backends work here, and how to get the others")
    command("completion", "print a completion script for your shell")("shell", choices=["bash", "zsh", "tcsh"])
    return root


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def _seconds(text: str) -> float:
    if not re.fullmatch(r"\d{1,6}(\.\d+)?", text) or not float(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0 and below a million")
    return float(text)


def _shard(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)/(\d+)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form I/N, such as 1/4")
    return int(match[1]), int(match[2])
