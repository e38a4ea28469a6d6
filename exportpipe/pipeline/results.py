"""What the pipeline's stages hand on, as plain data."""

from dataclasses import dataclass, field
from pathlib import Path

from exportpipe.backends.base import Built
from exportpipe.findings import Audit, Captured, Repair
from exportpipe.shapes.ledger import Findings


@dataclass(frozen=True)
class Options:
    """How to run, apart from what the config says."""

    out: Path = Path("build")
    targets: tuple[str, ...] = ()
    jobs: int | None = None
    force: bool = False
    bench: bool = False
    cache_dir: Path | None = None
    timeout: float = 3600
    verify: bool = False
    replay: Path | None = None

    @property
    def cache_folder(self) -> Path:
        return self.cache_dir or self.out / ".cache"


@dataclass
class Lowered:
    """One run of a backend's lowering."""

    built: Built
    repairs: list[Repair]
    findings: dict[str, Findings]


@dataclass
class Build:
    """An artifact that has passed its audits. `artifacts` maps each method to a file name."""

    captured: dict[str, Captured]
    audits: dict[str, Audit]
    built: Built
    repairs: list[Repair]
    artifacts: dict[str, str]
    notes: list[str] = field(default_factory=list)
