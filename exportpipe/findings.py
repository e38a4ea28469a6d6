"""What capture and lowering tell the rest of the pipeline, as plain data. Imports no torch."""

from dataclasses import dataclass, field

from exportpipe.shapes.cover import Gap
from exportpipe.shapes.expr import Expr, Sizes


@dataclass(frozen=True)
class Repair:
    name: str
    location: str | None
    optimization: bool = False


@dataclass(frozen=True)
class DataSize:
    """A size that only the data decides: `text` is what a check on the `nth` call of `op` would call it."""

    op: str
    nth: int
    text: str
    location: str | None


@dataclass(frozen=True)
class GuardRecord:
    """`outcome` is `holds`, `harmless`, `joined` or `tested`; docs/validation.md says what each means."""

    stage: str
    condition: str
    outcome: str
    location: str | None = None
    witness: Sizes | None = None


@dataclass
class Audit:
    """`gaps` are regions that no trace covers; a target passes only if each of their shapes is tested."""

    proved: int = 0
    traces: int = 0
    guards: list[GuardRecord] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    witnesses: list[Sizes] = field(default_factory=list)
    assumed: list[Expr] = field(default_factory=list)


@dataclass
class Captured:
    """One method after capture. `work` estimates the arithmetic of a call at the largest shape.

    `largest_tensor` is the most bytes that any one result takes, at the corners of the domain.

    `location` is the last line of the method that computes anything.

    `adopted` maps each buffer that stands for a tensor kept elsewhere to that tensor's name. `uncarried` names all
    else that a call of any method changes. `outputs` ends with one for each of `written_inputs`.
    """

    inputs: list[tuple[str | int, ...]]
    outputs: list[str]
    writes: list[str]
    location: str | None = None
    audit: Audit = field(default_factory=Audit)
    repairs: list[Repair] = field(default_factory=list)
    work: int = 0
    largest_tensor: int = 0
    reads: list[str] = field(default_factory=list)
    data_dependent: bool = False
    assumptions: list[tuple[str, str | None]] = field(default_factory=list)
    written_inputs: list[str] = field(default_factory=list)
    adopted: dict[str, str] = field(default_factory=dict)
    uncarried: list[str] = field(default_factory=list)
    branches: bool = False
