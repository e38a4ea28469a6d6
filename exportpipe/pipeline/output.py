"""One config's output folder. A file gets its final name there only once it has passed."""

import fcntl
import os
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from exportpipe.config.interpolation import environment_read_by
from exportpipe.config.spec import Spec, Target
from exportpipe.files import PARTIAL, copy_atomically, write_atomically
from exportpipe.pipeline.dependencies import Digests
from exportpipe.pipeline.results import Options
from exportpipe.problems import ConfigError, shown
from exportpipe.report.model import Report, TargetReport, read_report
from exportpipe.report.redaction import redactor

UNVERIFIED = "unverified"


@contextmanager
def locked(folder: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """The system drops the lock when its holder ends, however it ends."""
    folder.mkdir(parents=True, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


class OutputFolder:
    def __init__(self, spec: Spec, options: Options, digests: Digests) -> None:
        self.spec, self.options, self.digests = spec, options, digests
        self.path = options.out / spec.name
        self.redact = redactor(environment_read_by(spec.data))

    @cached_property
    def earlier(self) -> Report | None:
        with suppress(ConfigError):
            return read_report(self.path / "report.json")
        return None

    def clear_leftovers(self) -> None:
        for partial in self.path.rglob(f".*{PARTIAL}"):
            partial.unlink(missing_ok=True)

    def command(self, *extra: str) -> str:
        """The command that repeats this run."""
        words = ["exportpipe", "run", shown(self.spec.path), *(w for o in self.spec.overrides for w in ("--set", o))]
        words += ["--out", shown(self.options.out)] * (shown(self.options.out) != "build")
        return shlex.join([*words, *extra])

    def publish(
        self,
        report: TargetReport,
        artifacts: Mapping[str, str],
        digests: Mapping[str, str],
        sources: Mapping[str, Path],
    ) -> None:
        """What has not run goes into a folder that says so."""
        prefix = f"{UNVERIFIED}/" * (report.status == UNVERIFIED)
        stale = [
            name for name, digest in digests.items() if self.digests.of_file(self.path / (prefix + name)) != digest
        ]
        copy_atomically({self.path / (prefix + name): sources[name] for name in stale})
        report.artifacts = {method: prefix + name for method, name in artifacts.items()}
        report.files = {prefix + name: digest for name, digest in digests.items()}
        for name, digest in digests.items():
            if not prefix and self.digests.of_file(promoted := self.path / UNVERIFIED / name) == digest:
                promoted.unlink()

    def keep_failing_inputs(self, target: Target, source: Path) -> str:
        """Returns the command that replays them."""
        copy_atomically({(path := self.path / "failures" / f"{target.name}.safetensors"): source})
        return self.command("--target", target.name, "--replay", shown(path))

    def keep_logs(self, logs: Mapping[str, list[Path]]) -> None:
        for name, parts in logs.items():
            text = "".join(part.read_text(errors="replace") for part in parts if part.exists())
            write_atomically(self.path / "logs" / f"{name}.log", self.redact(text).encode())
