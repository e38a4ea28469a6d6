"""What `init` is asked, and what it finds out, as plain data. Imports no torch."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from exportpipe.config.spec import Model


@dataclass(frozen=True)
class Example:
    """One `--input`. `kind` is a dtype, `int`, `const`, or None to have it guessed."""

    name: str
    value: Any
    kind: str | None


@dataclass(frozen=True)
class Request:
    model: Model
    method: str
    examples: list[Example]
    files: list[Path]


@dataclass
class Entry:
    """One key of the config, with a comment on where its value came from."""

    value: Any
    notes: list[str] = field(default_factory=list)


@dataclass
class Draft:
    """`data_sizes` holds the largest value seen of each data-dependent size, by `op nth text`."""

    dims: dict[str, Entry]
    inputs: dict[str, Entry]
    relations: list[Entry] = field(default_factory=list)
    checks: list[Entry] = field(default_factory=list)
    data_sizes: dict[str, int] = field(default_factory=dict)
