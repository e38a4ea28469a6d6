"""`exportpipe init`."""

import os
import re
import sys
import tempfile
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

from exportpipe.api import run
from exportpipe.cli.terminal import printable
from exportpipe.config.document import Place, parse_document
from exportpipe.config.methods import dtype_named
from exportpipe.config.schema import definition, faults
from exportpipe.config.spec import Model, Reference
from exportpipe.drafting.draft import Draft, Entry, Example, Request
from exportpipe.drafting.rendering import render
from exportpipe.pipeline.workers import shared_server
from exportpipe.problems import ConfigError, Issue, ProblemError

_MOST_CHECKS = 12
_GENERIC_NAMES = {
    "model",
    "net",
    "build",
    "load",
    "create",
    "create_model",
    "build_model",
    "get_model",
    "from_pretrained",
}


def main(arguments: Namespace) -> int:
    source, colon, attribute = arguments.entrypoint.rpartition(":")
    if not colon or (source.endswith(".py") and not os.path.isfile(source)):
        raise ConfigError(
            Issue(arguments.entrypoint, 0, "", "expected file.py:name of a file that exists, or package.module:name")
        )
    name = arguments.name or _default_name(source, attribute)
    for _, message in faults(name, definition("file_name")):
        raise ConfigError(Issue("--name", 0, "", message))
    if os.path.lexists(path := Path(f"{name}.yaml")):
        raise ConfigError(Issue(str(path), 0, "", "already exists, and is left as it is; choose another with --name"))
    args = [_value(text) for text in arguments.arg if not re.match(r"\w+=", text)]
    kwargs = {
        text.partition("=")[0]: _value(text.partition("=")[2]) for text in arguments.arg if re.match(r"\w+=", text)
    }
    model = {"entrypoint": arguments.entrypoint, "args": args, "kwargs": kwargs, "weights": arguments.weights}
    entrypoint, weights = (
        text and Reference(text, Path.cwd(), "") for text in (arguments.entrypoint, arguments.weights)
    )
    request = Request(
        Model(entrypoint, args, kwargs, weights, 0, "cpu"),
        arguments.method,
        [*map(_example, arguments.input)],
        arguments.example,
    )
    server = shared_server()
    try:
        with server.fork_here(server.scratch / "init.log", 3600) as worker:
            draft = worker.jobs.draft(request)
    except ProblemError as error:
        advice = f"; {error.problem.suggestion}" if error.problem.suggestion else ""
        place = "" if error.problem.code == "unsupported-version" else error.problem.location or arguments.entrypoint
        raise ConfigError(Issue(place, 0, "", error.problem.message + advice)) from None
    if draft.data_sizes:
        _add_checks(draft, model, arguments.method)
    text = render(draft, model, arguments.method, ["pt2", "executorch", *["onnx"] * bool(find_spec("onnxruntime"))])
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
    print(printable(f"{text}\nWrote {path}. Next: exportpipe run {path}"))
    return 0


def _add_checks(draft: Draft, model: dict[str, Any], method: str) -> None:
    """Lowers the draft, and takes up each check that the pipeline asks for."""
    print("The model has data-dependent sizes; finding the checks that it needs.", file=sys.stderr)
    with (
        tempfile.TemporaryDirectory() as scratch,
        tempfile.NamedTemporaryFile("w", dir=".", prefix=".", suffix=".yaml") as trial,
    ):
        for _ in range(_MOST_CHECKS):
            Path(trial.name).write_text(render(draft, model, method, ["executorch"]), encoding="utf-8")
            (report,) = run(trial.name, scratch, overrides=["name=draft"])
            advice = next((p.suggestion or "" for p in report.targets["executorch"].problems), "")
            if not advice.startswith("checks:"):
                return
            (check,) = yaml.safe_load(advice)["checks"]
            if size := re.fullmatch(r"(\S+) <= 1024", check["require"][0]):
                seen = draft.data_sizes.get(f"{check['op']} {check['nth']} {size[1]}", 512)
                check["require"] = [f"{size[1]} <= {1 << (2 * seen).bit_length()}"]
            if check in [entry.value for entry in draft.checks]:
                return
            draft.checks.append(
                Entry(check, ["guess: the export needs this; make sure that it holds for all your data"])
            )


def _default_name(source: str, attribute: str) -> str:
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", attribute.rpartition(".")[2]).lower()
    return (
        Path(source).stem
        if name in _GENERIC_NAMES and source.endswith(".py")
        else name.replace("from_pretrained", "model")
    )


def _value(text: str) -> Any:
    return parse_document(text.encode(), Place("--arg", 0, Path.cwd())).data


def _example(text: str) -> Example:
    name, _, rest = text.partition("=")
    if rest.endswith(":const"):
        return Example(name, _value(rest.removesuffix(":const")), "const")
    match = re.fullmatch(r"[\[(]?([\d,x ]*)[\])]?(?::([\w.]+))?", rest)
    kind = match and match[2] and ("int" if match[2] == "int" else dtype_named(match[2]))
    if not match or "=" not in text or (match[2] and not kind):
        message = f"cannot read `{text}`; write NAME=SIZES or NAME=SIZES:DTYPE, as in x=1,3,224,224 or ids=2,16:int64"
        raise ConfigError(Issue("--input", 0, "", message))
    return Example(name, [int(size) for size in re.findall(r"\d+", match[1])], kind or None)
