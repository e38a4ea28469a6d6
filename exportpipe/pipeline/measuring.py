"""Latency beside eager's, and the budgets that a target must keep."""

import statistics
from collections.abc import Iterator
from typing import Any

from exportpipe.backends.base import Block
from exportpipe.config.spec import Method
from exportpipe.pipeline.memory import largest_fitting
from exportpipe.pipeline.results import Build
from exportpipe.pipeline.validating import RoundTrip
from exportpipe.problems import Problem, in_bytes
from exportpipe.shapes import sampling
from exportpipe.shapes.expr import Sizes, describe
from exportpipe.validate.samples import Sample

_ROUNDS = 7
_SECONDS_PER_SHAPE = 10


def measure_latency(trip: RoundTrip) -> list[dict[str, Any]]:
    """One thread each, in turns, with nothing else running. The median of the rounds after a warm-up."""
    workshop, rows = trip.workshop, []
    oracle, checker = workshop.oracle()[0], trip.worker
    for name, method in workshop.spec.methods.items():
        opt = sampling.typical(method.domain)
        others = [sampling.smallest(method.domain), sampling.largest(method.domain)] * workshop.options.bench
        for point in sampling.unique([opt, *others]):
            references = workshop.references([(sample := Sample(name, point),)])
            rounds: list[tuple[float, float]] = []
            with workshop.slots.all():
                while len(rounds) < 3 or (len(rounds) <= _ROUNDS and sum(map(sum, rounds)) < _SECONDS_PER_SHAPE):
                    rounds.append((oracle.jobs.time_eager(sample), checker.jobs.time_artifact(references)))
            eager, artifact = (statistics.median(times) * 1000 for times in zip(*rounds[1:], strict=True))
            row = {"method": name, "dims": point, "opt": point == opt, "eager_ms": eager, "artifact_ms": artifact}
            rows.append(row | {"speedup": eager / artifact})
    return rows


def over_budget(trip: RoundTrip, size: int, latency: list[dict[str, Any]]) -> Iterator[Problem]:
    budgets, location = trip.target.budgets, trip.target.location
    if budgets.size and size > budgets.size:
        message = f"the files take {in_bytes(size)}, over the budget of {in_bytes(budgets.size)}"
        yield Problem("over-budget", message, location, suggestion="try `quantize: dynamic_int8`")
    for name, planned in trip.build.built.planned_memory.items():
        if budgets.planned_memory and planned > budgets.planned_memory:
            message = f"{name} plans {in_bytes(planned)}, over the budget of {in_bytes(budgets.planned_memory)}"
            advice = _max_that_fits(trip.workshop.spec.methods[name], trip.build, budgets.planned_memory)
            yield Problem("over-budget", message, location, suggestion=advice, method=name)
    for row in latency:
        if budgets.speedup and row["opt"] and row["speedup"] < budgets.speedup:
            message = (
                f"at {describe(row['dims'])} it is {row['speedup']:.2f}x as fast as eager, not {budgets.speedup:g}x"
            )
            yield Problem("over-budget", message, location, row["dims"], method=row["method"])


def _max_that_fits(method: Method, build: Build, budget: int) -> str | None:
    blocks, top = build.built.memory_blocks.get(method.name), {dim.name: dim.sizes[-1] for dim in method.domain.dims}
    if not blocks:
        return None
    # Our plan may pack more tightly than the real one; scale it to agree at the declared sizes.
    budget = int(0.97 * budget * min(1, arena_size(blocks, top) / build.built.planned_memory[method.name]))
    choices = []
    for dim in method.domain.dims:
        size = largest_fitting(dim, lambda size, dim=dim: arena_size(blocks, top | {dim.name: size}) <= budget)  # type: ignore[misc]
        if size is not None and size < dim.sizes[-1]:
            choices.append((size / dim.max, f"dims:\n  {dim.name}: {{min: {dim.min}, max: {size}}}"))
    return max(choices)[1] if choices else "no `max` of a single dim brings it within the budget"


def arena_size(blocks: list[Block], dims: Sizes) -> int:
    """Plans at other sizes as ExecuTorch does: largest first, each into the first gap that is free for its life."""
    placed: list[tuple[int, int, Block]] = []
    for size, block in sorted(
        ((-(-block.size.evaluate(dims) // 16) * 16, block) for block in blocks), key=lambda b: -b[0]
    ):
        offset = 0
        for start, end in sorted(p[:2] for p in placed if p[2].first <= block.last and block.first <= p[2].last):
            if start - offset >= size:
                break
            offset = max(offset, end)
        placed.append((offset, offset + size, block))
    return max(end for _, end, _ in placed)
