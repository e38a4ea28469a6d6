"""Turns failing samples into problems: the smallest shape, the first module that differs, and a way to replay."""

import math
from dataclasses import replace
from pathlib import Path

from exportpipe.pipeline.building import artifact_names
from exportpipe.pipeline.validating import RoundTrip
from exportpipe.pipeline.workshop import Workshop
from exportpipe.problems import Problem, ProblemError
from exportpipe.shapes.expr import describe
from exportpipe.validate.samples import Episode, Fault, Outcome, SampleError, has_edge_values
from exportpipe.validate.shrinking import shrink

_HEADLINES = {"wrong-result": "wrong result", "wrong-shape": "wrong shape", "quantization-error": "too much error"}


def explain_failures(trip: RoundTrip, outcomes: list[Outcome]) -> tuple[Problem, Episode]:
    failed = [(outcome.episode, outcome.fault) for outcome in outcomes if outcome.fault]
    # Of many results that differ, only the first few have been before the arbiter.
    episode, fault = min(failed[:3], key=lambda pair: (math.prod(pair[0][-1].dims.values()), len(pair[0])))
    if len(episode) > 1 and trip.build.captured[episode[-1].method].uncarried:
        with trip.workshop.slot():
            if problem := trip.workshop.oracle()[0].jobs.uncarried_cause(episode):
                return problem, episode
    method = trip.workshop.spec.methods[episode[-1].method]

    def attempt(candidate: Episode) -> Fault | None:
        try:
            found = [outcome.fault for outcome in trip.check(trip.workshop.references([candidate]))]
        except ProblemError:
            return None
        return found[-1] if len(found) == len(candidate) and found[-1] and found[-1].code == fault.code else None

    if fault.code not in ("timeout", "out-of-memory"):
        episode, fault = shrink(episode, fault, method.domain, attempt)
    sample = episode[-1]
    others = {frozenset(e[-1].dims.items()) for e, _ in failed} - {frozenset(sample.dims.items())}
    tested = len({frozenset(outcome.episode[-1].dims.items()) for outcome in outcomes})
    message = f"{_HEADLINES.get(fault.code, 'failure')} for {describe(sample.dims)}"
    message += f" with {sample.values} values" * (sample.values != "typical")
    message += _history(episode)
    message += f" and {len(others)} other sizes of {tested} tested" * bool(others) + f": {fault.text}"
    location = None
    if fault.code in ("wrong-result", "wrong-shape"):
        culprit, location = _first_module_that_differs(trip, episode)
        message += culprit
    advice = fault.suggestion
    if has_edge_values(episode) and not (advice or "").startswith("validation:"):
        advice = "if your inputs never hold such values, declare their `range`"
    return Problem(fault.code, message, location, sample.dims, advice, method.name), episode


def _history(episode: Episode) -> str:
    text = f" in call {len(episode)} of a series" if len(episode) > 1 else ""
    if len(episode) > 1 and has_edge_values(episode[:1]):
        text += f" that began with {episode[0].values} values"
    return f"{text}, with the counters as after {episode[0].ahead:,} calls" if episode[0].ahead else text


def explain_eager_failure(workshop: Workshop, error: SampleError) -> tuple[Problem, Episode]:
    def attempt(candidate: Episode) -> Problem | None:
        try:
            workshop.references([candidate])
        except ProblemError as other:
            return other.problem if other.problem.code == error.problem.code else None
        return None

    def explain() -> tuple[Problem, Episode]:
        if error.problem.code == "model-random":
            return error.problem, error.episode
        domain = workshop.spec.methods[error.episode[-1].method].domain
        return shrink(error.episode, error.problem, domain, attempt)[::-1]

    return workshop.once(("explained", error.episode), explain)


def save_inputs(workshop: Workshop, episode: Episode) -> Path | None:
    try:
        workshop.oracle()[0].jobs.save_episode(episode, path := workshop.file())
    except ProblemError:
        return None
    return path


def _first_module_that_differs(trip: RoundTrip, episode: Episode) -> tuple[str, str | None]:
    """Builds the target again with every submodule's output exposed. It is a help only, so it may come to nothing."""
    workshop, target, method = trip.workshop, trip.target, episode[-1].method
    episode = tuple(sample for sample in episode if sample.method == method)
    folder, names = workshop.folder(), artifact_names(target, [method])
    try:
        worker, captured = workshop.traced(workshop.model_worker(target.name), episode[-1])
        with worker, workshop.slot():
            worker.jobs.start_from(trip.samples.ahead if episode[0].ahead else {})
            worker.jobs.lower(target, {method: folder / names[method]}, {})
        references = workshop.oracle()[0].jobs.tapped_references(episode, workshop.file())
        with RoundTrip(workshop, target, replace(trip.build, captured=captured, artifacts=names), folder) as tapped:
            outcomes = tapped.run(references, workshop.file())
        output = next((outcome.fault.output for outcome in outcomes if outcome.fault), None)
    except ProblemError:
        return "", None
    if output is None:
        return "", None
    module, is_tap, rest = output.partition("|")
    if not is_tap:
        return ". No submodule's output differs, so the cause is in the method's own code", captured[method].location
    return f". The first module whose output differs is `{module}`", rest.partition("|")[0] or None
