"""Takes one built artifact through the round trip, and explains what fails."""

import pickle
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from exportpipe.backends.base import backend_class
from exportpipe.capture.contracts import contract_for
from exportpipe.config.spec import Target
from exportpipe.pipeline.building import build_from_state
from exportpipe.pipeline.results import Build
from exportpipe.pipeline.sampling import Samples, is_calibrated, shared_samples
from exportpipe.pipeline.workers import Worker, WorkerDiedError
from exportpipe.pipeline.workshop import Workshop
from exportpipe.problems import ProblemError
from exportpipe.validate import plan, series
from exportpipe.validate.probes import probes_of
from exportpipe.validate.samples import Episode, Fault, Outcome, Probe, References, Sample, Tolerance, is_extreme


@dataclass
class RoundTrip:
    """An artifact, loaded by its stock runtime in a worker of its own. A worker that dies is replaced."""

    workshop: Workshop
    target: Target
    build: Build
    folder: Path
    samples: Samples = field(init=False)
    notes: list[str] = field(default_factory=list)
    _worker: Worker | None = None
    _twin: RoundTrip | None = None

    def __enter__(self) -> RoundTrip:
        return self

    def __exit__(self, *_: object) -> None:
        if self._worker:
            self._worker.end()
        if self._twin:
            self._twin.__exit__()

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
        precision, validation = backend_class(target.type)(target.options).precision, self.workshop.spec.validation
        is_custom = validation.compare is not None
        return Tolerance(target.rtol, target.atol, min_sqnr, precision, validation.unordered, is_custom)

    def validate(self) -> list[Outcome]:
        self.samples = shared_samples(self.workshop, self.build.captured, self.target)
        own = [] if self.workshop.options.replay else self._own_episodes()
        outcomes = self.check(self.samples.base)
        for references in (*self.samples.further, *([self.workshop.references(own)] if own else [])):
            if not any(outcome.fault for outcome in outcomes):
                outcomes += self.check(references)
        return _with_few_ties(outcomes)

    def require_a_complete_audit(self) -> None:
        """For an artifact that cannot run here: the config's claims and the guards are still judged."""
        self.samples = shared_samples(self.workshop, self.build.captured, self.target)
        self._own_episodes()

    def check(self, references: References) -> list[Outcome]:
        """Each call's outcome, up to the first wrong one of its episode."""
        references = replace(references, scales=self.samples.base.scales)
        if (trip := self._ahead() if references.episodes[0][0].ahead else self) is None:
            return []
        disputed = replace(references, path=self.workshop.file())
        outcomes = trip.run(references, disputed.path)
        if disputed.path.exists():
            outcomes = self._settled(outcomes, disputed)
        return [
            outcome
            for episode in _by_episode(outcomes)
            for outcome in episode[: next((n + 1 for n, each in enumerate(episode) if each.fault), None)]
        ]

    def run(self, references: References, disputed: Path) -> list[Outcome]:
        """The plain comparison. The artifact's results go to `disputed` where the arbiter may find otherwise."""
        worker, progress = self.worker, self.workshop.file()
        try:
            with self.workshop.slot():
                return worker.jobs.check(references, self.tolerance, progress, disputed)
        except WorkerDiedError as error:
            disputed.unlink(missing_ok=True)
            with suppress(OSError, EOFError):
                number, step = pickle.loads(progress.read_bytes())
                fault = Fault(error.problem.code, error.problem.message, error.problem.suggestion)
                return [Outcome(references.episodes[number][: step + 1], fault)]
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

    def _settled(self, outcomes: list[Outcome], disputed: References) -> list[Outcome]:
        if disputed.path.stat().st_size:
            with self.workshop.slot():
                settled = self.workshop.oracle()[0].jobs.settle(disputed, self.tolerance)
            self.workshop.observe(self.workshop.oracle()[0])
            verdicts = {outcome.episode: outcome for outcome in settled}
            outcomes = [verdicts.get(outcome.episode, outcome) for outcome in outcomes]
        disputed.path.unlink()
        return outcomes

    def _ahead(self) -> RoundTrip | None:
        """Not every runtime lets its state be set, so this is a second artifact, whose counters start far ahead."""
        if self._twin is None:
            try:
                build_from_state(self.workshop, self.target, folder := self.workshop.folder(), self.samples.ahead)
            except ProblemError:
                if not self.workshop.options.verify:
                    raise
                self.notes.append("No calls were made from a state far ahead, as that needs a build on this machine.")
                return None
            self._twin = RoundTrip(self.workshop, self.target, self.build, folder)
        return self._twin

    def _own_episodes(self) -> list[Episode]:
        """The shapes that this target's own lowering calls for."""
        spec, samples = self.workshop.spec, []
        values = "like_data" if is_calibrated(self.target) else "typical"
        for name, audit in self.build.audits.items():
            tested = [s.dims for episode in self.samples.base.episodes for s in episode if s.method == name]
            known = {frozenset(dims.items()) for dims in tested}
            try:
                points = plan.audit_shapes(audit, spec.methods[name].domain, self.build.captured[name].work, tested)
            except ProblemError as error:
                raise ProblemError(replace(error.problem, method=name)) from error
            samples += [Sample(name, p, values, origin="witness") for p in points if frozenset(p.items()) not in known]
        return series.episodes_of(spec, samples, self.build.captured)


def _by_episode(outcomes: list[Outcome]) -> list[list[Outcome]]:
    episodes: list[list[Outcome]] = []
    for outcome in outcomes:
        if len(outcome.episode) == 1 or not episodes:
            episodes.append([])
        episodes[-1].append(outcome)
    return episodes


def _with_few_ties(outcomes: list[Outcome]) -> list[Outcome]:
    """Edge values are made to tie. If ordinary ones often do, no artifact can be said to give eager's results."""
    ties = [outcome for outcome in outcomes if outcome.accepted_as == "tie" and not is_extreme(outcome.episode)]
    if len(ties) <= max(1, len(outcomes) // 100) or any(outcome.fault for outcome in outcomes):
        return outcomes
    text = f"on {len(ties)} ordinary samples it differs, and eager's own result turns on rounding there"
    fault = Fault("wrong-result", text, "say which results count as the same, with `validation.compare`")
    return [replace(o, fault=fault, accepted_as=None) if o in ties else o for o in outcomes]
