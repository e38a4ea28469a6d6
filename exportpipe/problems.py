"""What can go wrong, as data: faults in a config, and problems that fail a target."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches


@dataclass(frozen=True, order=True)
class Issue:
    """A fault in a config or a call."""

    file: str
    line: int
    key: str
    message: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return ": ".join(part for part in (place, self.key, self.message) if part)


class ConfigError(Exception):
    """The config or the call is wrong. `issues` holds every fault that was found."""

    def __init__(self, *issues: Issue) -> None:
        super().__init__(*issues)
        self.issues = issues

    def __str__(self) -> str:
        return "\n".join(map(str, self.issues))


@dataclass(frozen=True)
class Problem:
    """Why a target did not pass. Each `code` has an entry in docs/errors.md."""

    code: str
    message: str
    location: str | None = None
    dims: dict[str, int] | None = None
    suggestion: str | None = None
    method: str | None = None
    source: str | None = None
    replay: str | None = None


class ProblemError(Exception):
    """Carries a problem out of the stage that met it."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        return self.problem.message


def near_miss(word: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the closest known one, or else all of them."""
    choices = sorted(known)
    if close := get_close_matches(str(word)[:100], choices, 1):
        return f"; did you mean `{close[0]}`?"
    return f"; expected one of: {', '.join(choices)}" if choices else ""


def shown(path: str | os.PathLike[str], start: str | os.PathLike[str] = ".") -> str:
    """A path as a person would type it from `start`."""
    relative = os.path.relpath(path, start)
    return os.path.abspath(path) if relative.startswith(os.path.join("..", "..", "")) else relative


def summary(error: BaseException, limit: int = 400) -> str:
    """The error's type and first paragraph, on one line."""
    text = " ".join(str(error).strip().split("\n\n")[0].split())
    return f"{type(error).__name__}: {text[:limit]}{'...' * (len(text) > limit)}".removesuffix(": ")


def in_bytes(count: float) -> str:
    power = min(int(math.log10(max(count, 1))) // 3, 5)
    return f"{count / 1000**power:.3g} {' kMGTP'[power].strip()}B"


def unexpected(error: BaseException) -> Problem:
    if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
        return Problem("out-of-memory", summary(error), suggestion="lower the dims' `max`, or use fewer `--jobs`")
    if isinstance(error, OSError):
        return Problem(
            "file-error", summary(error), suggestion="check the free space in the output folder and in TMPDIR"
        )
    return Problem(
        "internal-error", summary(error), suggestion="this is a fault in exportpipe; the log has the details"
    )
