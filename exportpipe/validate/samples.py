"""What is tested and how it came out, as plain data. Imports no torch."""

from dataclasses import dataclass, field
from pathlib import Path

from exportpipe.problems import Problem, ProblemError
from exportpipe.shapes.expr import Sizes


@dataclass(frozen=True)
class Sample:
    """`values` says how tensors are filled; `values.py` lists the ways. `origin` says why it was picked."""

    method: str
    dims: Sizes
    values: str = "typical"
    draw: int = 0
    origin: str = field(default="", compare=False)

    def __hash__(self) -> int:
        return hash((self.method, frozenset(self.dims.items()), self.values, self.draw))


# Calls in order, from the initial state. A model with no state has one call per episode.
type Episode = tuple[Sample, ...]


class SampleError(ProblemError):
    """A problem that eager shows on the last call of an episode."""

    def __init__(self, problem: Problem, episode: Episode) -> None:
        super().__init__(problem)
        self.args, self.episode = (problem, episode), episode


@dataclass(frozen=True)
class Tolerance:
    """What is None takes its default. `precision` is a dtype that the artifact computes in."""

    rtol: float | None = None
    atol: float | None = None
    min_sqnr: float | None = None
    precision: str | None = None


@dataclass(frozen=True)
class Fault:
    code: str
    text: str
    suggestion: str | None = None
    output: str | None = None


@dataclass(frozen=True)
class Outcome:
    """`episode` ends with the call that was judged. `tolerance_used` is the worst error over what was allowed."""

    episode: Episode = ()
    fault: Fault | None = None
    max_abs_error: float | None = None
    tolerance_used: float | None = None
    sqnr: float | None = None


@dataclass
class References:
    """Eager's results, in a file. `scales` holds the usual magnitude of each method's outputs."""

    path: Path
    episodes: list[Episode]
    scales: dict[str, list[float]] = field(default_factory=dict)
    sizes_seen: dict[tuple[str, str, str, str | None], set[int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Probe:
    """A call just outside the contract. `sizes` are those of each flat input."""

    method: str
    description: str
    sizes: list[list[int]]
    dims: Sizes
