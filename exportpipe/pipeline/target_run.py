"""Takes one target from its config to a verdict."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from exportpipe.backends.base import backend_class
from exportpipe.capture.contracts import contract_for
from exportpipe.config.repairs import SEVEN_BITS
from exportpipe.config.spec import Target
from exportpipe.pipeline import explaining, measuring
from exportpipe.pipeline.building import build
from exportpipe.pipeline.cache import Cache, Hit
from exportpipe.pipeline.describing import describe_blind_spots, describe_build, describe_samples
from exportpipe.pipeline.keys import build_key, verdict_key
from exportpipe.pipeline.memory import too_large
from exportpipe.pipeline.output import OutputFolder
from exportpipe.pipeline.results import Build
from exportpipe.pipeline.sampling import shared_samples
from exportpipe.pipeline.slots import available_memory
from exportpipe.pipeline.validating import RoundTrip
from exportpipe.pipeline.verifying import built_earlier
from exportpipe.pipeline.workshop import Workshop
from exportpipe.problems import Problem, ProblemError
from exportpipe.report.model import TargetReport
from exportpipe.validate.samples import Episode, SampleError

# Failures that an optimisation could have caused.
_WORTH_A_PLAIN_BUILD = {"lowering-failed", "load-failed", "runtime-error", "worker-crashed", "guard-undecided"}
_WORTH_A_PLAIN_BUILD |= {"wrong-result", "wrong-shape", "missing-kernel", "data-dependent-guard"}


def _avoidable(built: Build) -> set[str]:
    names = {repair.name for repair in built.repairs if repair.optimization}
    if SEVEN_BITS in names:
        return _WORTH_A_PLAIN_BUILD | {"quantization-error"}
    return _WORTH_A_PLAIN_BUILD if names else set()


class TargetRun:
    def __init__(
        self, workshop: Workshop, target: Target, cache: Cache, output: OutputFolder, say: Callable[[str], None]
    ):
        self.workshop, self.target, self.cache, self.output, self.say = workshop, target, cache, output, say
        self.spec, self.options = workshop.spec, workshop.options
        self.dependencies: dict[tuple[str, str], str] = {}
        self.failing: Episode | None = None
        # The codes of the failures that a build without optimisations may not have.
        self.avoidable: set[str] = set()

    def run(self) -> TargetReport:
        report = self._attempt(self.target, [])
        if report.problems and report.problems[0].code in self.avoidable:
            first, self.avoidable = report.problems[0], set()
            note = f"Built without optimisations, because the optimised build failed: {first.message}"
            report = self._attempt(replace(self.target, optimize=False), [note])
        if self.failing and report.problems and (saved := explaining.save_inputs(self.workshop, self.failing)):
            report.problems[0] = replace(report.problems[0], replay=self.output.keep_failing_inputs(self.target, saved))
        return report

    def _attempt(self, target: Target, notes: list[str]) -> TargetReport:
        report, self.failing = TargetReport(target.type, "failed", optional=target.optional), None
        try:
            self._build_and_validate(target, notes, report)
        except SampleError as error:
            problem, self.failing = explaining.explain_eager_failure(self.workshop, error)
            report.problems.append(problem)
        except ProblemError as error:
            report.problems.append(error.problem)
        return report

    def _build_and_validate(self, target: Target, notes: list[str], report: TargetReport) -> None:
        with self.workshop.clean_worker(target.name) as worker:
            cannot_build, cannot_run = worker.jobs.obstacles(target.type, target.options, not self.options.verify)
        if cannot_build:
            report.status = "skipped" if target.optional else "failed"
            report.details = backend_class(target.type)(target.options).plan(contract_for(self.spec, target, {}))
            report.problems.append(cannot_build)
            return
        folder = self.workshop.folder()
        built = self._build(target, folder, notes, report)
        describe_build(report, self.spec, target, built)
        artifact_files = sorted(path.name for path in folder.iterdir())
        with RoundTrip(self.workshop, target, built, folder) as trip:
            if cannot_run:
                trip.require_a_complete_audit()
                report.problems.append(cannot_run)
            else:
                self._validate(trip, report)
            report.size_bytes = sum((folder / name).stat().st_size for name in artifact_files)
            if not report.problems and (self.options.bench or target.budgets.speedup):
                self.say("timing")
                report.latency = measuring.measure_latency(trip)
            if report.problems == [cannot_run] * bool(cannot_run):
                report.problems += measuring.over_budget(trip, report.size_bytes, report.latency)
        if report.problems != [cannot_run] * bool(cannot_run):
            return
        if target.options.get("bundle"):
            with self.workshop.clean_worker(target.name) as worker, self.workshop.slot():
                worker.jobs.bundle(target, folder / next(iter(built.artifacts.values())), trip.samples.base)
        # One saved input shows too little for a pass.
        report.status = "unverified" if cannot_run or self.options.replay else "passed"
        if self.options.replay:
            report.notes.append("The replayed input gave eager's result. Run without --replay to validate the range.")
        else:
            self._publish(built, folder, artifact_files, report)

    def _build(self, target: Target, folder: Path, notes: list[str], report: TargetReport) -> Build:
        if self.options.verify:
            return built_earlier(self.workshop, target, self.output, folder)
        if not self.options.force and not notes and (hit := self.cache.get(build_key(self.spec, target))):
            self.cache.copy_out(hit, folder)
            self.dependencies, report.reused_build = hit.dependencies, True
            self.avoidable = _avoidable(hit.value)
            return hit.value  # type: ignore[no-any-return]
        self.say("capturing")
        captured = self.workshop.captured()
        self.workshop.in_background(lambda: shared_samples(self.workshop, captured, target))
        self.say("lowering")
        self.avoidable = _WORTH_A_PLAIN_BUILD if target.optimize and target.type == "executorch" else set()
        built = build(self.workshop, target, folder)
        self.avoidable = _avoidable(built) if target.optimize else set()
        built.notes += notes
        return built

    def _validate(self, trip: RoundTrip, report: TargetReport) -> None:
        self.say("validating")
        for name, planned in trip.build.built.planned_memory.items():
            if planned > (room := available_memory()):
                raise ProblemError(too_large(self.spec.methods[name], "its memory plan takes", planned, room))
        outcomes = trip.validate()
        report.notes += trip.notes
        describe_samples(report, outcomes, trip.samples.base)
        if not (faults := [outcome.fault for outcome in outcomes if outcome.fault]):
            if not self.options.replay:
                describe_blind_spots(report, outcomes, trip.samples)
            report.outside_contract = [
                {"method": p.method, "input": p.description, "runtime": a} for p, a in trip.probe()
            ]
        elif faults[0].code in self.avoidable:
            report.problems.append(Problem(faults[0].code, faults[0].text))
        else:
            self.say("explaining")
            problem, self.failing = explaining.explain_failures(trip, outcomes)
            report.problems.append(problem)

    def _publish(self, built: Build, folder: Path, artifact_files: list[str], report: TargetReport) -> None:
        sources = {path.name: path for path in folder.iterdir()}
        digests = {name: self.cache.digests.of_file(path) for name, path in sources.items()}
        self.output.publish(report, built.artifacts, digests, sources)
        if self.options.verify or (dependencies := self.cache.settled(self.workshop.observed())) is None:
            return
        dependencies |= self.dependencies
        own = {name: digests[name] for name in artifact_files}
        self.cache.put(build_key(self.spec, self.target), Hit(built, own, dependencies), sources)
        if not report.latency:
            self.cache.put(
                verdict_key(self.spec, self.target), Hit((report, built.artifacts), digests, dependencies), sources
            )
