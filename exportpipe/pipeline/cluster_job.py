"""A node's part of a run: some targets of one config, run as anywhere else, in a copy of the user's files."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from exportpipe.config.spec import Spec
from exportpipe.pipeline.cache import Cache, Hit
from exportpipe.pipeline.config_run import run_config
from exportpipe.pipeline.dependencies import Observed
from exportpipe.pipeline.keys import library_versions, verdict_key
from exportpipe.pipeline.mirror import Mirror
from exportpipe.pipeline.results import Options
from exportpipe.pipeline.shipping import Shipment
from exportpipe.pipeline.slots import Slots
from exportpipe.report.model import Report, TargetReport

# A node's cache key for a result, and all else that the result depends on.
type Grounds = tuple[str, Observed]


@dataclass(frozen=True)
class Job:
    """`known` has the grounds of the results that the driver holds, by target. `versions` are the driver's."""

    spec: Spec
    options: Options
    shipment: Shipment
    folder: Path
    environment: dict[str, str | None] = field(repr=False)
    known: dict[str, Grounds]
    versions: dict[str, str]


class Outcome(NamedTuple):
    """If the report says `cached`, the known grounds still hold, and there is nothing else to it."""

    report: TargetReport
    files: dict[str, bytes]
    log: bytes | None
    failing_inputs: bytes | None
    grounds: Grounds | None


type Reply = dict[str, Outcome]


def run_job(job: Job, content_of: Callable[[Path], bytes], cores: int) -> Reply:
    with _scratch() as scratch, _environment(job.environment):
        mirror = Mirror(scratch / "files")
        mirror.fill(job.shipment, content_of)
        spec, replay = mirror.spec(job.spec), job.options.replay and mirror.path(job.options.replay)
        options = replace(job.options, out=scratch / "out", cache_dir=scratch / "cache", replay=replay)
        cache = Cache(options.cache_folder, spec.path.parent)
        # Only here can it be told whether a result still holds: it depends on this node's libraries and files.
        for key, dependencies in job.known.values():
            cache.put(key, Hit((TargetReport(), {}), {}, dependencies), {})
        with chdir(mirror.path(job.folder)):
            report = run_config(spec, options, Slots(cores), lambda *_: None)
            grounds = {name: _grounds(cache, verdict_key(spec, spec.targets[name])) for name in report.targets}
        _note_other_versions(report, job.versions)
        data = json.loads(mirror.restored(json.dumps(report.as_data(), ensure_ascii=False)))
        return {
            name: _outcome(name, target, report.folder, mirror, grounds[name])
            for name, target in Report.from_data(data, report.folder).targets.items()
        }


def _note_other_versions(report: Report, drivers: Mapping[str, str]) -> None:
    """The report that is kept lists the driver's."""
    ours = library_versions()
    if other := [f"{name} {ours[name]}" for name in report.versions if ours.get(name) not in (None, drivers.get(name))]:
        for target in report.targets.values():
            target.notes.append(f"Ran on a node with {', '.join(other)}.")


def _grounds(cache: Cache, key: str) -> Grounds | None:
    return (key, hit.dependencies) if (hit := cache.get(key)) else None


def _outcome(name: str, report: TargetReport, folder: Path, mirror: Mirror, grounds: Grounds | None) -> Outcome:
    log = mirror.restored((folder / report.log).read_text(errors="replace")).encode() if report.log else None
    failing = folder / "failures" / f"{name}.safetensors"
    files = {file: (folder / file).read_bytes() for file in report.files}
    return Outcome(report, files, log, failing.read_bytes() if failing.exists() else None, grounds)


@contextmanager
def _scratch() -> Iterator[Path]:
    """The folder goes when the watcher's input closes, which it also does if this process is killed."""
    folder = os.path.realpath(tempfile.mkdtemp(prefix="exportpipe-job-"))
    # In the background, since Ray kills a worker's children along with it.
    watcher = ["sh", "-c", 'exec 3<&0; (read -r line <&3; rm -rf -- "$0") &', folder]
    with subprocess.Popen(watcher, stdin=subprocess.PIPE, start_new_session=True):
        yield Path(folder)
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _environment(values: Mapping[str, str | None]) -> Iterator[None]:
    """Ray gives the same process other jobs later."""
    before = {name: os.environ.get(name) for name in values}
    _set(values)
    try:
        yield
    finally:
        _set(before)


def _set(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
