"""The driver's part of a run on a cluster: sends a config's targets out as jobs, and files what comes back."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from exportpipe.backends.base import backend_class
from exportpipe.config.interpolation import environment_read_by
from exportpipe.config.spec import Spec, Target
from exportpipe.pipeline.cache import Cache, Hit
from exportpipe.pipeline.cluster_job import Job, Outcome
from exportpipe.pipeline.cluster_tasks import Cluster
from exportpipe.pipeline.config_run import Progress
from exportpipe.pipeline.dependencies import digest_of
from exportpipe.pipeline.keys import library_versions, verdict_key
from exportpipe.pipeline.output import UNVERIFIED, OutputFolder
from exportpipe.pipeline.results import Options
from exportpipe.pipeline.shipping import resolved, shipment_for
from exportpipe.pipeline.slots import Slots
from exportpipe.problems import Problem, ProblemError, unexpected
from exportpipe.report.model import TargetReport


def run_targets(
    cluster: Cluster,
    spec: Spec,
    targets: list[Target],
    options: Options,
    slots: Slots,
    cache: Cache,
    output: OutputFolder,
    progress: Progress,
) -> dict[str, TargetReport]:
    """Targets that go to the same kind of node are one job, so that they share the model and its trace."""
    shipment = shipment_for(spec, options)
    contents, inbox = cluster.upload(shipment.files), _Inbox(spec, options, cache, output)
    groups: dict[int, list[Target]] = {}
    for target in targets:
        gpus = _gpus_for(spec, target)
        # Where no node has them, any node gives the reason that a local run would.
        groups.setdefault(gpus if gpus and cluster.most_cores(gpus) is not None else 0, []).append(target)

    def run(gpus: int) -> dict[str, TargetReport]:
        def say(stage: str) -> None:
            for target in group:
                progress(spec.name, target.name, stage)

        group = groups[gpus]
        hits = {target.name: hit for target in group if (hit := inbox.held(target))}
        known = {name: hit.value[2] for name, hit in hits.items()}
        chosen = replace(options, targets=tuple(target.name for target in group))
        job = Job(spec, chosen, shipment, Path.cwd(), environment_read_by(spec.data), known, library_versions())
        # Timing needs a node to itself.
        is_timed = options.bench or any(target.budgets.speedup for target in group)
        cores = cluster.most_cores(gpus) or 1 if is_timed else options.jobs or len(group)
        say("on the cluster")
        try:
            reply = cluster.run(
                job, contents, cores, gpus, lambda: say("waiting for a new worker"), lambda: slots.is_abandoned
            )
            reports = {t.name: inbox.receive(t, reply[t.name], hits.get(t.name)) for t in group}
        except ProblemError as error:
            reports = {target.name: _failed(target, error.problem) for target in group}
        for name, report in reports.items():
            progress(spec.name, name, report.status)
        return reports

    with ThreadPoolExecutor(len(groups)) as pool:
        return {name: report for reports in pool.map(run, groups) for name, report in reports.items()}


def _gpus_for(spec: Spec, target: Target) -> int:
    """Ray numbers a task's GPUs from 0, so `cuda:1` takes two."""
    kind, _, index = str(resolved(spec.model.device)).partition(":")
    if kind == "cuda":
        return int(index) + 1 if index.isdecimal() else 1
    return int(backend_class(target.type)(target.options).uses_gpu)


def _failed(target: Target, problem: Problem) -> TargetReport:
    return TargetReport(target.type, "failed", optional=target.optional, problems=[problem])


@dataclass
class _Inbox:
    """Puts the nodes' results into the output folder and the cache."""

    spec: Spec
    options: Options
    cache: Cache
    output: OutputFolder

    def held(self, target: Target) -> Hit | None:
        """An earlier (report, artifacts, grounds). It counts only once a node has confirmed its grounds."""
        return self.cache.get(self._key(target))

    def receive(self, target: Target, outcome: Outcome, held: Hit | None) -> TargetReport:
        try:
            if held and outcome.report.cached:
                report, artifacts, _ = held.value
                blobs = {name: self.cache.blob(digest) for name, digest in held.files.items()}
                self.output.publish(report, artifacts, held.files, blobs)
                return replace(report, cached=True, optional=target.optional)  # type: ignore[no-any-return]
            with tempfile.TemporaryDirectory(prefix="exportpipe-reply-") as folder:
                self._file(target, outcome, Path(folder))
        except OSError as error:
            return _failed(target, unexpected(error))
        return outcome.report

    def _file(self, target: Target, outcome: Outcome, folder: Path) -> None:
        def saved(content: bytes) -> Path:
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                file.write(content)
            return Path(file.name)

        report = outcome.report
        if outcome.log is not None:
            self.output.keep_logs({target.name: [saved(outcome.log)]})
        if outcome.failing_inputs is not None:
            command = self.output.keep_failing_inputs(target, saved(outcome.failing_inputs))
            report.problems = [replace(p, replay=p.replay and command) for p in report.problems]
        if report.status == "failed" and self.options.force:
            self.cache.forget(self._key(target))
        if not report.files:
            return
        artifacts = {method: _bare(name) for method, name in report.artifacts.items()}
        digests = {_bare(name): digest for name, digest in report.files.items()}
        sources = {_bare(name): saved(content) for name, content in outcome.files.items()}
        self.output.publish(report, artifacts, digests, sources)
        if outcome.grounds and not report.latency:
            value = replace(report, log=None), artifacts, outcome.grounds
            self.cache.put(self._key(target), Hit(value, digests, {}), sources)

    def _key(self, target: Target) -> str:
        """Apart from local results: what passed on a node has not passed here."""
        return digest_of(["cluster", verdict_key(self.spec, target)])


def _bare(name: str) -> str:
    return name.removeprefix(f"{UNVERIFIED}/")
