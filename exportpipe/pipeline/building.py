"""Builds one target and audits its lowering."""

import hashlib
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from exportpipe.backends.base import backend_class
from exportpipe.capture.contracts import contract_for
from exportpipe.capture.records import audit_of
from exportpipe.config.spec import Method, Target
from exportpipe.findings import Audit, Captured
from exportpipe.pipeline.results import Build, Lowered
from exportpipe.pipeline.workshop import Workshop
from exportpipe.problems import Problem, ProblemError
from exportpipe.runtime.contract import Contract
from exportpipe.shapes.advice import advice_to_exclude
from exportpipe.shapes.cover import Gap, Guard, cover
from exportpipe.shapes.domain import Domain
from exportpipe.shapes.expr import Sizes, apply, describe
from exportpipe.shapes.ledger import says_above_one
from exportpipe.shapes.sampling import example, smallest
from exportpipe.shapes.search import UndecidedError
from exportpipe.validate.plan import is_exhaustive

_MOST_LOWERINGS = 8
_MOST_MOVES = 3

# For each method that is not lowered at its example: a region and a point.
type Elsewhere = dict[str, tuple[Domain, Sizes]]


def artifact_names(target: Target, methods: Sequence[str]) -> dict[str, str]:
    backend = backend_class(target.type)
    is_plain = backend.one_file or list(methods) == ["forward"]
    return {method: f"{target.name}{'' if is_plain else f'.{method}'}{backend.suffix}" for method in methods}


def build(workshop: Workshop, target: Target, folder: Path) -> Build:
    captured, spec = workshop.captured(), workshop.spec
    contract = contract_for(spec, target, captured)
    if not backend_class(target.type).shares_state:
        _require_unshared_state(contract)
    lowered, moved = _lower_in_general(workshop, target, folder, {})
    audits = {}
    for name, method in spec.methods.items():
        _require_bounds(method, contract, lowered)
        audits[name] = _audit(workshop, target, method, captured[name], lowered, folder, moved)
    return Build(captured, audits, lowered.built, lowered.repairs, artifact_names(target, list(spec.methods)))


def build_from_state(workshop: Workshop, target: Target, folder: Path, state: Mapping[str, Any]) -> None:
    """The same artifact, but for the initial values of these buffers."""
    _lower_in_general(workshop, target, folder, state)


def _lower_in_general(
    workshop: Workshop, target: Target, folder: Path, state: Mapping[str, Any]
) -> tuple[Lowered, Elsewhere]:
    moved: Elsewhere = {}
    lowered = _lower(workshop, target, folder, {}, state)
    for _ in range(_MOST_MOVES):
        if not (points := _where_no_size_is_one(workshop.spec.methods, lowered)):
            break
        moved |= points
        lowered = _lower(workshop, target, folder, moved, state)
    return lowered, moved


def _lower(workshop: Workshop, target: Target, folder: Path, elsewhere: Elsewhere, state: Mapping[str, Any]) -> Lowered:
    paths = {method: folder / name for method, name in artifact_names(target, list(workshop.spec.methods)).items()}
    uses_gpu = backend_class(target.type)(target.options).uses_gpu
    with workshop.lowering_worker(target.name, uses_gpu) as worker, workshop.slot():
        worker.jobs.start_from(state)
        lowered = worker.jobs.lower(target, paths, elsewhere)
        workshop.observe(worker)
    return lowered


def _where_no_size_is_one(methods: Mapping[str, Method], lowered: Lowered) -> Elsewhere:
    """Deep in a model, the example can shrink to size 1. A lowering that relied on that is not the general one."""
    points = {}
    for name, findings in lowered.findings.items():
        opposites = [guard.condition.negated() for guard in findings.guards if guard.condition]
        if wanted := list(filter(says_above_one, opposites)):
            general = methods[name].domain.where(*wanted, *(g.condition for g in findings.edge_guards if g.condition))
            with suppress(UndecidedError):
                if general.find(thorough=False) is not None:
                    points[name] = methods[name].domain, example(general)
    return points


def _audit(
    workshop: Workshop,
    target: Target,
    method: Method,
    captured: Captured,
    first: Lowered,
    folder: Path,
    moved: Elsewhere,
) -> Audit:
    """Where a guard of the lowering fails, lower again there. The same artifact shows the guard to be harmless."""
    findings = []

    def attempt(region: Domain, point: Sizes, cause: Guard | None) -> tuple[bool, Sequence[Guard]]:
        if cause is None:
            findings.append(first.findings[method.name])
            return True, findings[-1].guards
        try:
            again = _lower(workshop, target, other := workshop.folder(), {**moved, method.name: (region, point)}, {})
        except ProblemError:
            return False, []
        findings.append(again.findings[method.name])
        is_same = _fingerprint(again, other) == _fingerprint(first, folder)
        shutil.rmtree(other)
        return is_same, findings[-1].guards * is_same

    def worth_attempting(region: Domain, attempts: int) -> bool:
        return attempts < _MOST_LOWERINGS and not is_exhaustive(region, captured.work)

    covered = cover(method.domain, first.findings[method.name].point, attempt, worth_attempting)
    covered.gaps += [Gap(c.region, smallest(c.region), c.cause) for c in covered.cells if c.cause and not c.result]
    return audit_of(target.name, covered, findings)


def _fingerprint(lowered: Lowered, folder: Path) -> object:
    def digest(path: Path) -> bytes:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    return lowered.built.fingerprint or [digest(path) for path in sorted(folder.iterdir())]


def _require_bounds(method: Method, contract: Contract, lowered: Lowered) -> None:
    bounds = lowered.built.bounds.get(method.name, [])
    for declared, shape in zip(contract.methods[method.name].inputs, bounds, strict=False):
        for size, bound in zip(declared.sizes, shape, strict=False):
            if (point := method.domain.find(apply(">", size, bound))) is not None:
                message = f"the artifact takes `{size}` up to {bound} only, which leaves out {describe(point)}"
                advice = advice_to_exclude(Guard(apply("<=", size, bound), ""), method.domain)
                raise ProblemError(Problem("range-narrowed", message, None, point, advice, method.name))


def _require_unshared_state(contract: Contract) -> None:
    for buffer in sorted(contract.state):
        if len(users := [name for name, method in contract.methods.items() if buffer in method.state]) > 1:
            message = (
                f"{' and '.join(users)} share the buffer `{buffer}`, but {contract.backend} gives each its own copy"
            )
            raise ProblemError(Problem("state", message, suggestion="use executorch or onnx, or make them one method"))
