"""Puts samples into series of calls, for a model that keeps state. Imports no torch."""

import itertools
from collections.abc import Mapping
from dataclasses import replace

from exportpipe.config.spec import Spec
from exportpipe.findings import Captured
from exportpipe.shapes import sampling
from exportpipe.shapes.expr import Sizes
from exportpipe.validate.plan import calls_within_budget, cheap_point
from exportpipe.validate.samples import Episode, Sample, has_edge_values

_CALLS_PER_EPISODE = 4
_LONG = (12, 300)
_CALLS_AHEAD = 6


def keeps_state(captured: Mapping[str, Captured]) -> bool:
    return any(summary.writes or summary.uncarried for summary in captured.values())


def episodes_of(spec: Spec, samples: list[Sample], captured: Mapping[str, Captured]) -> list[Episode]:
    """With state, calls go in short series that take the methods in turn, so that each sees the others' writes."""
    if not keeps_state(captured):
        return [(sample,) for sample in samples]
    ordinary = [sample for sample in samples if not has_edge_values((sample,))]
    queues = [[sample for sample in ordinary if sample.method == method] for method in spec.methods]
    calls = [sample for turn in itertools.zip_longest(*queues) for sample in turn if sample]
    # One more than a multiple of the methods, so that each method gets to start a series.
    length = _CALLS_PER_EPISODE if len(queues) == 1 else 2 * len(queues) + 1
    episodes = [tuple(calls[start : start + length]) for start in range(0, len(calls), length)]
    episodes = [e if len(e) > 1 else (*e, replace(e[0], draw=e[0].draw + 1)) for e in episodes]
    # Ordinary calls follow an edge value, to show what it has left in the state.
    after = one_round(spec, captured)
    return episodes + [(sample, *after) for sample in samples if has_edge_values((sample,))]


def one_round(spec: Spec, captured: Mapping[str, Captured], draw: int = 0) -> Episode:
    """One cheap call of each method."""
    points = {name: cheap_point(method.domain, captured[name].work) for name, method in spec.methods.items()}
    return tuple(Sample(name, point, draw=draw, origin="series") for name, point in points.items())


def long_series(spec: Spec, captured: Mapping[str, Captured]) -> list[Episode]:
    if not keeps_state(captured):
        return []
    calls = one_round(spec, captured)
    room = min(calls_within_budget(spec.methods[s.method].domain, captured[s.method].work, s.dims) for s in calls)
    rounds = min(max(room // 4, _LONG[0]), _LONG[1])
    return [tuple(replace(sample, draw=draw, origin="long series") for draw in range(rounds) for sample in calls)]


def series_ahead(spec: Spec, captured: Mapping[str, Captured], calls: int) -> Episode:
    rounds = one_round(spec, captured)
    return tuple(replace(sample, draw=draw, ahead=calls) for draw in range(_CALLS_AHEAD) for sample in rounds)


def declared_episodes(spec: Spec) -> list[Episode]:
    def sample(step: int, method: str, sizes: Sizes) -> Sample:
        domain = spec.methods[method].domain
        own = {dim: size for dim, size in sizes.items() if dim in domain.names}
        return Sample(method, sampling.typical(domain, own), draw=step, origin="sequence")

    return [tuple(sample(step, *call) for step, call in enumerate(calls)) for calls in spec.validation.sequences]
