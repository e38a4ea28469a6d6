"""The workers of one config, which its targets share. Each starts when it is first needed.

server -+- model -+- tracer --- one per lowering
        |         +- oracle
        +- one checker per artifact
"""

import itertools
import shutil
import tempfile
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

from exportpipe.config.spec import Spec, Target
from exportpipe.findings import Captured
from exportpipe.pipeline.dependencies import Observed
from exportpipe.pipeline.memory import require_inputs_fit, require_results_fit
from exportpipe.pipeline.results import Options
from exportpipe.pipeline.slots import Slots
from exportpipe.pipeline.workers import Worker, shared_server
from exportpipe.plugins import backend_plugin
from exportpipe.problems import ProblemError
from exportpipe.shapes.expr import Sizes
from exportpipe.validate.samples import Episode, References, Sample

# Lowering holds the weights about this many times over: transformed, serialised and being written.
_COPIES_WHILE_LOWERING = 4


class Workshop:
    def __init__(self, spec: Spec, targets: Sequence[Target], options: Options, slots: Slots) -> None:
        self.spec, self.targets, self.options, self.slots = spec, targets, options, slots
        self.server = shared_server()
        self.scratch = Path(tempfile.mkdtemp(dir=self.server.scratch))
        self.logs = self.folder()
        self.weight_bytes = 0
        self._cleanup = ExitStack()
        self._cleanup.callback(shutil.rmtree, self.scratch, ignore_errors=True)
        self._results: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}
        self._observed: Observed = {}
        self._numbers = itertools.count()
        self._background = ThreadPoolExecutor(1)

    def close(self) -> None:
        self._background.shutdown(cancel_futures=True)
        self._cleanup.close()

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def file(self) -> Path:
        return self.scratch / str(next(self._numbers))

    def slot(self) -> AbstractContextManager[None]:
        return self.slots.one(_COPIES_WHILE_LOWERING * self.weight_bytes)

    def once[Value](self, key: Hashable, make: Callable[[], Value]) -> Value:
        """The first target to ask does the work; the others get its result, or its problem."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._results:
                try:
                    self._results[key] = make()
                except ProblemError as error:
                    self._results[key] = error
        if isinstance(result := self._results[key], ProblemError):
            raise result
        return result  # type: ignore[no-any-return]

    def in_background(self, work: Callable[[], object]) -> None:
        """For work under `once`: whoever asks for its result later also gets its problem."""
        self._background.submit(work)

    def clean_worker(self, log: str) -> Worker:
        """One that has never seen the model."""
        modules = [module for target in self.targets for module in backend_plugin(target.type).preload]
        self.once("preload", lambda: self.server.jobs.preload([] if self.options.verify else modules))
        return self.server.fork_here(self.logs / f"{log}.log", self.options.timeout)

    def model_worker(self, log: str, fresh: bool = False) -> Worker:
        """One that holds the model. CUDA does not survive a fork, so with it each builds the model anew."""
        if fresh or self.spec.model.device != "cpu":
            return self._with_model(log)
        model = self.once("model", lambda: self._cleanup.enter_context(self._with_model("_model")))
        return model.fork(self.logs / f"{log}.log")

    def captured(self) -> dict[str, Captured]:
        return self._tracer()[1]

    def lowering_worker(self, log: str, uses_gpu: bool) -> Worker:
        if uses_gpu or self.spec.model.device != "cpu":
            return self.traced(self.model_worker(log, fresh=True))[0]
        return self._tracer()[0].fork(self.logs / f"{log}.log")

    def traced(self, worker: Worker, tapped_at: Sample | None = None) -> tuple[Worker, dict[str, Captured]]:
        try:
            with self.slot():
                return worker, worker.jobs.capture(tapped_at)
        except ProblemError:
            worker.end()
            raise

    def oracle(self) -> tuple[Worker, dict[str, list[Sizes]]]:
        """With the dims of each method's real examples."""

        def start() -> tuple[Worker, dict[str, list[Sizes]]]:
            worker = self._cleanup.enter_context(self.model_worker("_model"))
            return worker, worker.jobs.become_oracle()

        return self.once("oracle", start)

    def references(self, episodes: Sequence[Episode]) -> References:
        def make() -> References:
            oracle = self.oracle()[0]
            with self.slot():
                references = oracle.jobs.references(list(episodes), self.file())
            self.observe(oracle)
            return references

        return self.once(tuple(episodes), make)

    def observe(self, worker: Worker) -> None:
        self._observed |= worker.jobs.dependencies()

    def observed(self) -> Observed:
        return dict(self._observed)

    def _with_model(self, log: str) -> Worker:
        require_inputs_fit(self.spec)
        worker = self.clean_worker(log)
        try:
            with self.slot():
                self.weight_bytes = worker.jobs.load_model(self.spec, str(self.server.scratch))
        except ProblemError:
            worker.end()
            raise
        return worker

    def _tracer(self) -> tuple[Worker, dict[str, Captured]]:
        def start() -> tuple[Worker, dict[str, Captured]]:
            try:
                worker, captured = self.traced(self.model_worker("_model"))
            except ProblemError as error:
                # If eager fails there too, the config is at fault, not the export.
                problem = error.problem
                if problem.method and problem.dims is not None and problem.code == "export-failed":
                    self.references([(Sample(problem.method, problem.dims),)])
                raise
            self.observe(self._cleanup.enter_context(worker))
            require_results_fit(self.spec, captured)
            return worker, captured

        return self.once("tracer", start)
