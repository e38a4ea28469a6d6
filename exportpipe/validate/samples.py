"""What is tested and how it came out, as plain data. Imports no torch."""

from dataclasses import dataclass, field
from pathlib import Path

from exportpipe.problems import Problem, ProblemError
from exportpipe.shapes.expr import Sizes

# Ways to fill a tensor, each list with the most telling first.
FOR_ANY_DTYPE = ("zeros", "zero_rows", "ties", "constant")
FOR_FLOATS = ("large", "tiny", "flat", "small", "huge")
NOT_FINITE = ("-inf", "nan", "inf")
_EDGES = {*FOR_ANY_DTYPE, *FOR_FLOATS, *NOT_FINITE, "found"}


@dataclass(frozen=True)
class Sample:
    """`values` says how tensors are filled. `origin` says why it was picked.

    `ahead` is the number of calls by which the model's counters have been moved on before its episode. A
    negative `draw` stands for stored inputs, from a saved failure or from a search.
    """

    method: str
    dims: Sizes
    values: str = "typical"
    draw: int = 0
    origin: str = field(default="", compare=False)
    ahead: int = 0

    @property
    def way(self) -> str:
        return self.values.partition(":")[0]

    def __hash__(self) -> int:
        return hash((self.method, frozenset(self.dims.items()), self.values, self.draw))


# Calls in order, from the initial state. A model with no state has one call per episode.
type Episode = tuple[Sample, ...]


def has_edge_values(episode: Episode) -> bool:
    return any(sample.way in _EDGES for sample in episode)


def is_extreme(episode: Episode) -> bool:
    """Whether it goes beyond ordinary values and short series, to where the model may well raise."""
    return has_edge_values(episode) or episode[-1].ahead > 0 or episode[-1].origin == "long series"


def is_finite(episode: Episode) -> bool:
    return not any(sample.way in NOT_FINITE for sample in episode)


class SampleError(ProblemError):
    """A problem that eager shows on the last call of an episode."""

    def __init__(self, problem: Problem, episode: Episode) -> None:
        super().__init__(problem)
        self.args, self.episode = (problem, episode), episode


@dataclass(frozen=True)
class Tolerance:
    """What is None takes its default. `precision` is a dtype that the artifact computes in.

    `unordered` names the outputs whose rows are one set. With `is_custom`, the user's own function judges.
    """

    rtol: float | None = None
    atol: float | None = None
    min_sqnr: float | None = None
    precision: str | None = None
    unordered: tuple[str, ...] = ()
    is_custom: bool = False


@dataclass(frozen=True)
class Fault:
    code: str
    text: str
    suggestion: str | None = None
    output: str | None = None


@dataclass(frozen=True)
class Outcome:
    """`episode` ends with the call that was judged. `tolerance_used` is the worst error over what was allowed.

    `accepted_as` is `rounding` or `tie` for a call that differs from eager no more than eager's own result can.
    """

    episode: Episode = ()
    fault: Fault | None = None
    max_abs_error: float | None = None
    tolerance_used: float | None = None
    sqnr: float | None = None
    accepted_as: str | None = None


@dataclass(frozen=True)
class Side:
    """One side of a branch on data."""

    location: str | None
    taken: bool


@dataclass
class References:
    """Eager's results, in a file. `scales` holds the usual magnitude of each method's outputs.

    `varying` holds each method and output that was neither empty nor the same throughout.
    """

    path: Path
    episodes: list[Episode]
    scales: dict[str, list[float]] = field(default_factory=dict)
    sizes_seen: dict[tuple[str, str, str, str | None], set[int]] = field(default_factory=dict)
    varying: set[tuple[str, str]] = field(default_factory=set)


@dataclass(frozen=True)
class Probe:
    """A call just outside the contract. `sizes` are those of each flat input."""

    method: str
    description: str
    sizes: list[list[int]]
    dims: Sizes
