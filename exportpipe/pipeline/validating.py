"""Takes one built artifact through the round trip, and explains what fails."""

import pickle
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from exportpipe.backends.base import backend_class
from exportpipe.capture.contracts import contract_for
from exportpipe.config.spec import Target
from exportpipe.findings import Captured
from exportpipe.pipeline.results import Build
from exportpipe.pipeline.workers import Worker, WorkerDiedError
from exportpipe.pipeline.workshop import Workshop
from exportpipe.problems import ProblemError
from exportpipe.shapes.expr import describe
from exportpipe.validate import plan
from exportpipe.validate.probes import probes_of
from exportpipe.validate.samples import Episode, Fault, Outcome, Probe, References, Sample, Tolerance

_MOST_REAL_EXAMPLES = 64


def shared_references(workshop: Workshop, captured: Mapping[str, Captured], like_data: bool = False) -> References:
    """Eager's results on the samples that every target gets."""
    spec = workshop.spec

    def make() -> References:
        oracle, real = workshop.oracle()
        if workshop.options.replay:
            return workshop.references(
                [oracle.jobs.load_episode(workshop.options.replay)], _watched(workshop, captured)
            )
        samples = [s for name, method in spec.methods.items() for s in plan.base_samples(spec, method, captured[name])]
        if like_data:
            samples = [replace(sample, values="like_data") for sample in samples if sample.values == "typical"]
        for name, examples in real.items():
            chosen = list(enumerate(examples))[:: -(-len(examples) // _MOST_REAL_EXAMPLES) or 1]
            samples += [Sample(name, dims, f"data:{index}", origin="data") for index, dims in chosen]
        episodes = plan.episodes_of(spec, samples, captured) + plan.declared_episodes(spec)
        return workshop.references(episodes, _watched(workshop, captured))

    return workshop.once(("shared references", like_data), make)


def _watched(workshop: Workshop, captured: Mapping[str, Captured]) -> list[str]:
    return [name for name, summary in captured.items() if summary.data_dependent or workshop.spec.methods[name].checks]


def is_calibrated(target: Target) -> bool:
    """A statically quantised artifact is right only for values like those that it was calibrated on."""
    return target.options.get("quantize") == "static_int8"


@dataclass
class RoundTrip:
    """An artifact, loaded by its stock runtime in a worker of its own. A worker that dies is replaced."""

    workshop: Workshop
    target: Target
    build: Build
    folder: Path
    references: References = field(init=False)
    notes: list[str] = field(default_factory=list)
    _worker: Worker | None = None

    def __enter__(self) -> RoundTrip:
        return self

    def __exit__(self, *_: object) -> None:
        if self._worker:
            self._worker.end()

    @property
    def worker(self) -> Worker:
        if self._worker is None or self._worker.connection.closed:
            self._worker = self.workshop.clean_worker(self.target.name)
            paths = {method: self.folder / name for method, name in self.build.artifacts.items()}
            with self.workshop.slot():
                self._worker.jobs.open_artifact(self.workshop.spec, self.target, paths, self.build.captured)
        return self._worker

    @property
    def tolerance(self) -> Tolerance:
        target = self.target
        min_sqnr = target.options.get("min_sqnr") if target.options.get("quantize") else None
        return Tolerance(target.rtol, target.atol, min_sqnr, backend_class(target.type)(target.options).precision)

    def validate(self) -> list[Outcome]:
        self.references = shared_references(self.workshop, self.build.captured, is_calibrated(self.target))
        own = [] if self.workshop.options.replay else self._own_episodes()
        outcomes = self.check(self.references)
        return self._without_ties(outcomes + (self.check(self.references_for(own)) if own else []))

    def require_a_complete_audit(self) -> None:
        """For an artifact that cannot run here: the config's claims and the guards are still judged."""
        self.references = shared_references(self.workshop, self.build.captured, is_calibrated(self.target))
        self._own_episodes()

    def references_for(self, episodes: list[Episode]) -> References:
        references = self.workshop.references(episodes, _watched(self.workshop, self.build.captured))
        return replace(references, scales=self.references.scales)

    def check(self, references: References) -> list[Outcome]:
        worker, progress = self.worker, self.workshop.file()
        try:
            with self.workshop.slot():
                return worker.jobs.check(references, self.tolerance, progress)
        except WorkerDiedError as error:
            with suppress(OSError, EOFError):
                episode = pickle.loads(progress.read_bytes())
                return [Outcome(episode, Fault(error.problem.code, error.problem.message, error.problem.suggestion))]
            raise

    def probe(self) -> list[tuple[Probe, str]]:
        """What the stock runtime does just outside the contract: `refuses`, `runs` or `crashes`."""
        contract, answers = contract_for(self.workshop.spec, self.target, self.build.captured), []
        for name, method in self.workshop.spec.methods.items():
            for probe in probes_of(name, contract.methods[name], method.domain):
                worker = self.worker
                try:
                    with self.workshop.slot():
                        answers.append((probe, "runs" if worker.jobs.runs_outside(probe) else "refuses"))
                except ProblemError:
                    answers.append((probe, "crashes"))
        return answers

    def _without_ties(self, outcomes: list[Outcome]) -> list[Outcome]:
        """Random values now and then land on a tie, where rounding decides. Such a sample is drawn again."""
        failed = [outcome for outcome in outcomes if outcome.fault]
        is_drawn = all(
            o.fault
            and o.fault.code in ("wrong-result", "wrong-shape")
            and len(o.episode) == 1
            and o.episode[0].values == "typical"
            for o in failed
        )
        if not is_drawn or not 0 < len(failed) <= max(1, len(outcomes) // 100):
            return outcomes
        samples = [outcome.episode[0] for outcome in failed]
        if not all(self.workshop.oracle()[0].jobs.is_unstable(sample) for sample in samples):
            return outcomes
        again = self.check(self.references_for([(replace(s, draw=1000 + n),) for s in samples for n in range(3)]))
        self.notes += [
            f"Values at {describe(s.dims)} were drawn again: eager's own result there turned on rounding."
            for s in samples
        ]
        return [outcome for outcome in outcomes if not outcome.fault] + again

    def _own_episodes(self) -> list[Episode]:
        """The shapes that this target's own lowering calls for."""
        spec, samples = self.workshop.spec, []
        values = "like_data" if is_calibrated(self.target) else "typical"
        for name, audit in self.build.audits.items():
            tested = [s.dims for episode in self.references.episodes for s in episode if s.method == name]
            known = {frozenset(dims.items()) for dims in tested}
            try:
                points = plan.audit_shapes(audit, spec.methods[name].domain, self.build.captured[name].work, tested)
            except ProblemError as error:
                raise ProblemError(replace(error.problem, method=name)) from error
            samples += [Sample(name, p, values, origin="witness") for p in points if frozenset(p.items()) not in known]
        return plan.episodes_of(spec, samples, self.build.captured)
