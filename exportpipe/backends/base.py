"""What a backend must do. Imports no torch."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from exportpipe.findings import DataSize, Repair
from exportpipe.locations import from_stack_trace
from exportpipe.plugins import backend_plugin
from exportpipe.problems import Problem
from exportpipe.runtime.contract import Contract
from exportpipe.shapes.expr import Expr

if TYPE_CHECKING:
    import torch
    from torch.export import ExportedProgram
    from torch.fx import Node

    from exportpipe.rewrites.applying import Rewriter, Table

type Runner = Callable[[Sequence[torch.Tensor]], Sequence[torch.Tensor]]


@dataclass
class Lowering:
    """One target's work. The programs are the backend's own to change; each method's file goes to `paths`."""

    programs: dict[str, ExportedProgram]
    paths: dict[str, Path]
    contract: Contract
    rewriter: Rewriter
    optimize: bool
    data_sizes: dict[str, dict[str, DataSize]]
    examples: Callable[[str], Iterable[Sequence[torch.Tensor]]]
    repairs: list[Repair] = field(default_factory=list)

    def rewrites(self, *backends: str) -> Table:
        """Decompositions for these backend or delegate names."""
        return self.rewriter.lowering_table(backends, self.optimize, self.repairs)

    def edit(
        self,
        name: str,
        program: ExportedProgram,
        apply: Callable[..., Iterable[Node]],
        *args: Any,
        optimization: bool = True,
    ) -> None:
        """Run a pass over the graph, unless the config turned it off. It yields the nodes that it served."""
        from exportpipe._upstream.programs import tidy

        if self.rewriter.allows(name) and (self.optimize or not optimization):
            self.note(name, apply(program, *args), optimization)
            tidy(program)

    def note(self, name: str, nodes: Iterable[Node], optimization: bool = False) -> None:
        """Report a repair, at the lines behind these nodes."""
        self.repairs += [Repair(name, from_stack_trace(node.stack_trace), optimization) for node in nodes]


@dataclass(frozen=True)
class Block:
    """A planned tensor: its bytes over the dims, and the first and last step that need it."""

    size: Expr
    first: int
    last: int


@dataclass
class Built:
    """`bounds` holds, for each method, the greatest shape of each input as read back from the artifact.

    `fingerprint` tells whether two lowerings gave the same computation; by default the files' bytes do.
    """

    details: dict[str, Any] = field(default_factory=dict)
    bounds: dict[str, list[list[int]]] = field(default_factory=dict)
    planned_memory: dict[str, int] = field(default_factory=dict)
    memory_blocks: dict[str, list[Block]] = field(default_factory=dict)
    fingerprint: str | None = None


class Backend(ABC):
    suffix: ClassVar[str]
    # Whether all methods go into one file.
    one_file: ClassVar[bool] = False
    # Whether a buffer that one method writes is seen by the others.
    shares_state: ClassVar[bool] = False
    # Torch's threads during validation. Code that is generated for the model needs several, or a race would not show.
    checking_threads: ClassVar[int] = 1

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = options

    @property
    def uses_gpu(self) -> bool:
        return False

    @property
    def writes_in_place(self) -> bool:
        """Whether a write to an input reaches the caller's tensor. If not, it is a trailing output."""
        return False

    @property
    def precision(self) -> str | None:
        """A dtype narrower than the model's that the artifact computes in, which sets the default tolerance."""
        return None

    def cannot_build(self) -> Problem | None:
        """Why this machine cannot build the target, with the way to mend that."""
        return None

    def cannot_lower(self) -> Problem | None:
        """The same, for what `lower` alone needs. `verify` does not ask."""
        return None

    def cannot_run(self) -> Problem | None:
        """Why this machine cannot run what it built."""
        return None

    def plan(self, contract: Contract) -> dict[str, Any]:
        """What the build would use, for `plan` and for a target that is skipped. Must not need the backend."""
        return {}

    @abstractmethod
    def lower(self, job: Lowering) -> Built:
        """Write the artifacts, with `job.contract` embedded."""

    @abstractmethod
    def open(self, paths: Mapping[str, Path], threads: int | None) -> dict[str, Runner]:
        """Load with the stock runtime alone, in the initial state. Runners take and give flat CPU tensors."""

    @classmethod
    def read_contract(cls, path: Path) -> str | None:
        """The contract that `lower` embedded."""
        return None

    def bundle(self, path: Path, samples: Iterable[tuple[str, Any, Any]]) -> None:
        """Write extra files beside the artifact, given (method, inputs, eager's outputs) for a few samples."""
        return


def backend_class(kind: str) -> type[Backend]:
    return pkgutil.resolve_name(backend_plugin(kind).implementation)  # type: ignore[no-any-return]


def missing_packages(extra: str, *modules: str) -> Problem | None:
    from importlib.util import find_spec

    if missing := [module for module in modules if find_spec(module) is None]:
        advice = f'in the exportpipe checkout, run: pip install ".[{extra}]"'
        return Problem("backend-unavailable", f"not installed: {', '.join(missing)}", suggestion=advice)
    return None


def nothing_quantized(scheme: str) -> Problem:
    advice = "`dynamic_int8` covers linear layers only; use `static_int8` for convolutions, or remove `quantize`"
    return Problem("lowering-failed", f"`{scheme}` found no layer to quantise", suggestion=advice)
