"""What a run found. `schemas/report.schema.json` describes each field."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from exportpipe.problems import ConfigError, Issue, Problem, shown, summary

SCHEMA_VERSION = 1


@dataclass
class TargetReport:
    type: str = ""
    status: str = "failed"
    cached: bool = False
    reused_build: bool = False
    optional: bool = False
    artifacts: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    size_bytes: int | None = None
    planned_memory: dict[str, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    repairs: list[dict[str, Any]] = field(default_factory=list)
    methods: dict[str, dict[str, Any]] = field(default_factory=dict)
    coverage: dict[str, dict[str, Any]] = field(default_factory=dict)
    data_sizes: list[dict[str, Any]] = field(default_factory=list)
    outside_contract: list[dict[str, Any]] = field(default_factory=list)
    latency: list[dict[str, Any]] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    log: str | None = None
    samples: list[dict[str, Any]] = field(default_factory=list)

    @property
    def is_acceptable(self) -> bool:
        return self.status == "passed" or (self.optional and self.status in ("skipped", "unverified"))

    def redact(self, redact: Callable[[Any], Any]) -> None:
        """Covers every field whose text can come from a model or a library."""
        self.problems = [Problem(**redact(asdict(problem)) | {"code": problem.code}) for problem in self.problems]
        for name in ("notes", "repairs", "coverage", "data_sizes"):
            setattr(self, name, redact(getattr(self, name)))

    def max_abs_error(self, method: str | None = None) -> float | None:
        """On ordinary samples: an input a thousand times as large has an error to match."""
        ordinary = (s for s in self.samples if method in (None, s["method"]) and not s.get("extreme"))
        errors = (sample.get("max_abs_error") for sample in ordinary)
        return max((error for error in errors if error is not None), default=None)


@dataclass
class Report:
    """`folder` is where the report lies; its paths are relative to that."""

    name: str
    targets: dict[str, TargetReport]
    folder: Path
    config: str = ""
    command: str = ""
    seconds: float = 0
    versions: dict[str, str] = field(default_factory=dict)
    dims: dict[str, dict[str, Any]] = field(default_factory=dict)
    relations: list[str] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)
    checks: list[dict[str, Any]] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        """Whether every target passed; optional ones may be skipped or unverified."""
        return all(target.is_acceptable for target in self.targets.values())

    @property
    def status(self) -> str:
        short = {target.status for target in self.targets.values() if not target.is_acceptable}
        return "passed" if not short else "unverified" if short == {"unverified"} else "failed"

    def as_data(self) -> dict[str, Any]:
        head = {key: value for key, value in vars(self).items() if key not in ("folder", "targets")}
        targets = {n: vars(t) | {"problems": [asdict(p) for p in t.problems]} for n, t in self.targets.items()}
        return {"schema_version": SCHEMA_VERSION, "name": self.name, "status": self.status, **head, "targets": targets}

    @classmethod
    def from_data(cls, data: dict[str, Any], folder: Path) -> Report:
        targets = {}
        for name, target in data["targets"].items():
            problems = [Problem(**_known(Problem, problem)) for problem in target.get("problems", [])]
            targets[name] = TargetReport(**_known(TargetReport, {**target, "problems": problems}))
        return cls(**_known(cls, {**data, "targets": targets, "folder": folder}))


def read_report(path: Path) -> Report:
    path = path / "report.json" if path.is_dir() else path
    try:
        data = json.loads(path.read_bytes())
        if data["schema_version"] > SCHEMA_VERSION:
            raise ValueError(f"its schema_version {data['schema_version']} is newer than this exportpipe; upgrade it")
        return Report.from_data(data, path.parent)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise ConfigError(Issue(shown(path), 0, "", f"cannot read the report: {summary(error)}")) from None


def _known(kind: type, data: dict[str, Any]) -> dict[str, Any]:
    return {field.name: data[field.name] for field in fields(kind) if field.name in data}
