"""What an artifact promises, as it is embedded. Imports no torch."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from exportpipe.shapes.domain import Dim, Domain
from exportpipe.shapes.expr import Expr, Sizes, apply, const
from exportpipe.shapes.parse import parse_condition, parse_size
from exportpipe.shapes.search import UndecidedError
from exportpipe.shapes.solving import solve_for_dims

CONTRACT_VERSION = 1


class ContractError(ValueError):
    """An input is outside the contract of the artifact."""


def next_name(input_name: str) -> str:
    """The output that holds an input's value after a call that writes to it."""
    return f"next.{input_name}"


@dataclass(frozen=True)
class InputContract:
    """One flat input. `path` leads to it from the keyword arguments. `int` is set for a Python int."""

    name: str
    path: list[str | int]
    dtype: str
    shape: list[str]
    range: list[str | float] | None = None
    int: str | None = None

    @property
    def sizes(self) -> list[Expr]:
        return [parse_size(text) for text in ([self.int] if self.int else self.shape)]

    @property
    def ends(self) -> list[Expr]:
        return [parse_size(end) if isinstance(end, str) else const(end) for end in self.range or ()]


@dataclass(frozen=True)
class MethodContract:
    """`assumptions` are the declared checks: tested on every sample, but not proved, and not enforced.

    Each of `written_inputs` has a trailing output, unless the runtime writes to the caller's tensor.
    """

    inputs: list[InputContract]
    outputs: list[str]
    constants: list[str] = field(default_factory=list)
    state: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    written_inputs: list[str] = field(default_factory=list)

    @property
    def written_in_place(self) -> list[int]:
        """The numbers of the inputs that the runtime itself writes to."""
        names = [name for name in self.written_inputs if next_name(name) not in self.outputs]
        return [index for index, declared in enumerate(self.inputs) if declared.name in names]

    def dims_of(self, domain: Domain, sizes: Sequence[Sequence[int]]) -> Sizes:
        """The dims of a call whose inputs have these sizes. Raises ContractError if there are none."""
        observed: dict[Expr, int] = {}
        first_seen: dict[Expr, str] = {}
        for declared, actual in zip(self.inputs, sizes, strict=True):
            if len(actual) != len(declared.sizes):
                raise ContractError(f"{declared.name} has shape {list(actual)}, not [{', '.join(declared.shape)}]")
            for axis, (size, value) in enumerate(zip(declared.sizes, actual, strict=True)):
                place = declared.name if declared.int else f"{declared.name}.shape[{axis}]"
                if observed.setdefault(size, value) != value and size.names:
                    raise ContractError(f"{size} is {observed[size]} in {first_seen[size]}, but {value} in {place}")
                if not size.names and size.evaluate({}) != value:
                    raise ContractError(f"{place} is {value}, not {size}")
                first_seen.setdefault(size, place)
        domain = domain.linked_to({dim for d in self.inputs for size in (*d.sizes, *d.ends) for dim in size.names})
        dims = solve_for_dims(domain, observed)
        for size, value in observed.items():
            if size.names <= dims.keys() and size.evaluate(dims) != value:
                known = ", ".join(f"{dim} {dims[dim]}" for dim in sorted(size.names))
                raise ContractError(f"{first_seen[size]} is {value}, which is not {size} (with {known})")
        if violation := domain.violation(dims):
            raise ContractError(violation)
        if len(dims) == len(domain.dims):
            return dims
        try:
            point = domain.find(*(apply("==", size, value) for size, value in observed.items()))
        except UndecidedError:
            point = None
        if point is None:
            given = ", ".join(f"{size} = {value}" for size, value in observed.items() if size.names)
            raise ContractError(f"no legal {' and '.join(n for n in domain.names if n not in dims)} gives {given}")
        return point


@dataclass(frozen=True)
class Contract:
    name: str
    backend: str
    options: dict[str, Any]
    domain: Domain
    methods: dict[str, MethodContract]

    @property
    def state(self) -> set[str]:
        return {buffer for method in self.methods.values() for buffer in method.state}

    def text(self, only: str | None = None) -> str:
        """As JSON, for a file that holds all methods or `only` one."""
        methods = {name: asdict(method) for name, method in self.methods.items() if only in (None, name)}
        for method in methods.values():
            # A loader that does not know this key refuses the artifact, which is right only if it would lose a write.
            if not method["written_inputs"]:
                del method["written_inputs"]
        head = {"version": CONTRACT_VERSION, "name": self.name, "backend": self.backend, "options": self.options}
        return json.dumps(head | domain_as_data(self.domain) | {"methods": methods})

    @classmethod
    def parse(cls, text: str) -> Contract:
        data = json.loads(text)
        if data["version"] > CONTRACT_VERSION:
            raise ValueError(f"the artifact's contract has version {data['version']}; upgrade exportpipe to read it")
        methods = {
            name: MethodContract(**method | {"inputs": [InputContract(**entry) for entry in method["inputs"]]})
            for name, method in data["methods"].items()
        }
        return cls(data["name"], data["backend"], data["options"], domain_from_data(data), methods)


def domain_as_data(domain: Domain) -> dict[str, Any]:
    dims = {dim.name: {key: value for key, value in asdict(dim).items() if key != "name"} for dim in domain.dims}
    return {"dims": dims, "relations": [str(relation) for relation in domain.relations]}


def domain_from_data(data: Mapping[str, Any]) -> Domain:
    dims = tuple(Dim(name, **bounds) for name, bounds in data["dims"].items())
    return Domain(dims, tuple(map(parse_condition, data["relations"])))
