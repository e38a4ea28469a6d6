"""Gathers the samples that every target of a config gets, with eager's results on them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from exportpipe.config.spec import Spec, Target
from exportpipe.findings import Captured
from exportpipe.pipeline.workshop import Workshop
from exportpipe.problems import Problem, ProblemError, near_miss
from exportpipe.validate import plan, series
from exportpipe.validate.samples import Episode, References, Sample, Side

_MOST_REAL_EXAMPLES = 64


@dataclass
class Samples:
    """`base` is planned from the config. `further` take other branches, or start from the state in `ahead`."""

    base: References
    further: list[References] = field(default_factory=list)
    ahead: dict[str, Any] = field(default_factory=dict)
    sides_not_run: dict[str, list[Side]] = field(default_factory=dict)

    @property
    def varying(self) -> set[tuple[str, str]]:
        return self.base.varying.union(*(references.varying for references in self.further))


def shared_samples(workshop: Workshop, captured: Mapping[str, Captured], target: Target) -> Samples:
    like_data = is_calibrated(target)
    return workshop.once(("shared samples", like_data), lambda: _gather(workshop, captured, like_data))


def is_calibrated(target: Target) -> bool:
    """A statically quantised artifact is right only for values like those that it was calibrated on."""
    return target.options.get("quantize") == "static_int8"


def _gather(workshop: Workshop, captured: Mapping[str, Captured], like_data: bool) -> Samples:
    spec, oracle = workshop.spec, workshop.oracle()[0]
    _require_known_outputs(spec, captured)
    oracle.jobs.learn(captured)
    calls, ahead = 0, dict[str, Any]()
    if any(summary.writes for summary in captured.values()) and not like_data:
        with workshop.slot():
            calls, ahead = oracle.jobs.move_ahead(series.one_round(spec, captured))
    if workshop.options.replay:
        return Samples(workshop.references([oracle.jobs.load_episode(workshop.options.replay)]), ahead=ahead)
    samples = Samples(workshop.references(_planned(workshop, captured, like_data)), ahead=ahead)
    if calls:
        samples.further.append(workshop.references([series.series_ahead(spec, captured, calls)]))
    if any(summary.branches for summary in captured.values()):
        _take_every_branch(workshop, captured, samples)
    return samples


def _planned(workshop: Workshop, captured: Mapping[str, Captured], like_data: bool) -> list[Episode]:
    spec = workshop.spec
    samples = [s for name, method in spec.methods.items() for s in plan.base_samples(spec, method, captured[name])]
    if like_data:
        samples = [replace(sample, values="like_data") for sample in samples if sample.values == "typical"]
    for name, examples in workshop.oracle()[1].items():
        chosen = list(enumerate(examples))[:: -(-len(examples) // _MOST_REAL_EXAMPLES) or 1]
        samples += [Sample(name, dims, f"data:{index}", origin="data") for index, dims in chosen]
    episodes = series.episodes_of(spec, samples, captured) + series.declared_episodes(spec)
    return episodes if like_data else episodes + series.long_series(spec, captured)


def _take_every_branch(workshop: Workshop, captured: Mapping[str, Captured], samples: Samples) -> None:
    with workshop.lowering_worker("_model", uses_gpu=False) as searcher:
        with workshop.slot():
            samples.sides_not_run = searcher.jobs.follow_branches(samples.base, {})
            for references in samples.further:
                samples.sides_not_run = searcher.jobs.follow_branches(references, samples.ahead)
            found = workshop.oracle()[0].jobs.store_inputs(searcher.jobs.search_branches(workshop.file()))
        if found:
            samples.further.append(workshop.references(series.episodes_of(workshop.spec, found, captured)))
            with workshop.slot():
                samples.sides_not_run = searcher.jobs.follow_branches(samples.further[-1], {})


def _require_known_outputs(spec: Spec, captured: Mapping[str, Captured]) -> None:
    outputs = [output for summary in captured.values() for output in summary.outputs]
    known = {*outputs, *(output.rpartition(".")[2] for output in outputs)}
    for name in (name for name in spec.validation.unordered if name not in known):
        message = f"`validation.unordered` names `{name}`, which is no output{near_miss(name, outputs)}"
        raise ProblemError(Problem("outputs", message))
