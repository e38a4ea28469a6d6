"""A checked config, as frozen data."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from exportpipe.shapes.domain import Domain
from exportpipe.shapes.expr import Expr, Sizes

type InputPath = tuple[str | int, ...]


@dataclass(frozen=True)
class Reference:
    """A path or `source:attribute`, with the folder that it is relative to and the line that named it."""

    text: str
    folder: Path = field(repr=False)
    location: str = field(repr=False)


@dataclass(frozen=True)
class TensorInput:
    shape: tuple[Expr, ...]
    dtype: str = "float32"
    range: tuple[Expr, Expr] | None = None
    fill: str | None = None


@dataclass(frozen=True)
class IntInput:
    size: Expr


@dataclass(frozen=True)
class ConstInput:
    value: Any


@dataclass(frozen=True)
class ListInput:
    items: tuple[Input, ...]


@dataclass(frozen=True)
class DictInput:
    fields: dict[str, Input]
    type: Reference | None = None


type Leaf = TensorInput | IntInput
type Input = Leaf | ConstInput | ListInput | DictInput


def leaves(inputs: Mapping[Any, Input], path: InputPath = ()) -> Iterator[tuple[InputPath, Leaf]]:
    """The inputs that an artifact takes, depth first."""
    for name, declared in inputs.items():
        if isinstance(declared, TensorInput | IntInput):
            yield (*path, name), declared
        elif isinstance(declared, DictInput):
            yield from leaves(declared.fields, (*path, name))
        elif isinstance(declared, ListInput):
            yield from leaves(dict(enumerate(declared.items)), (*path, name))


def flat_name(path: InputPath) -> str:
    return ".".join(map(str, path))


def sizes_of(leaf: Leaf) -> tuple[Expr, ...]:
    return leaf.shape if isinstance(leaf, TensorInput) else (leaf.size,)


@dataclass(frozen=True)
class Check:
    op: str | None
    module: str | None
    nth: int | None
    require: tuple[Expr, ...]
    location: str = field(repr=False)

    def __str__(self) -> str:
        parts = [self.op or "output", f"in {self.module}" if self.module else "", f"(match {self.nth})"]
        return " ".join(filter(None, parts[: 2 if self.nth is None else 3]))


@dataclass(frozen=True)
class Method:
    """`domain` holds the dims of this method's inputs, and those that relations tie to them."""

    name: str
    call: Reference
    inputs: dict[str, Input]
    domain: Domain
    outputs: dict[str, str | int] = field(default_factory=dict)
    checks: tuple[Check, ...] = ()
    samples: Reference | None = None
    data: tuple[Reference, ...] = ()
    location: str = field(default="", repr=False)


@dataclass(frozen=True)
class Model:
    entrypoint: Reference
    args: list[Any]
    kwargs: dict[str, Any]
    weights: Reference | None
    seed: int
    device: str


@dataclass(frozen=True)
class Budgets:
    size: int | None = None
    planned_memory: int | None = None
    speedup: float | None = None


@dataclass(frozen=True)
class Target:
    """`options` are the backend's own, with their defaults filled in."""

    name: str
    type: str
    options: dict[str, Any]
    optional: bool = False
    optimize: bool = True
    rtol: float | None = None
    atol: float | None = None
    budgets: Budgets = Budgets()
    location: str = field(default="", repr=False)


@dataclass(frozen=True)
class Validation:
    shapes: tuple[Sizes, ...] = ()
    sequences: tuple[tuple[tuple[str, Sizes], ...], ...] = ()
    seed: int = 0
    unordered: tuple[str, ...] = ()
    compare: Reference | None = None


@dataclass(frozen=True)
class Spec:
    """`data` is the merged config as plain values, with `${oc.env:...}` still as text."""

    name: str
    path: Path
    model: Model
    domain: Domain
    methods: dict[str, Method]
    targets: dict[str, Target]
    validation: Validation
    disabled_repairs: tuple[str, ...]
    rewrites: tuple[Reference, ...]
    overrides: tuple[str, ...]
    data: dict[str, Any]


def references_in(value: Any) -> Iterator[Reference]:
    """Every path and piece of code that a spec names."""
    if isinstance(value, Reference):
        yield value
    elif isinstance(value, Spec | Model | Method | Validation | DictInput | ListInput):
        yield from references_in(vars(value))
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from references_in(item)
