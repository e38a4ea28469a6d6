"""What a worker can be asked to do. Its attributes are its state, which its forks inherit."""

import gc
import importlib
import os
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from exportpipe.backends.base import Backend, Lowering, backend_class
from exportpipe.capture.audit import Capture, capture, capture_tapped
from exportpipe.capture.contracts import contract_for
from exportpipe.capture.entry import Entry
from exportpipe.capture.model import build_model
from exportpipe.capture.trace import Tracer
from exportpipe.config.interpolation import with_environment
from exportpipe.config.spec import Spec, Target, leaves
from exportpipe.drafting.draft import Draft, Request
from exportpipe.findings import Captured
from exportpipe.locations import locate_from
from exportpipe.pipeline.dependencies import Observed
from exportpipe.pipeline.lowering import lower_audited
from exportpipe.pipeline.recording import Recorder
from exportpipe.pipeline.results import Lowered
from exportpipe.problems import Problem, ProblemError, summary
from exportpipe.rewrites.applying import rewriter_for
from exportpipe.shapes.domain import Domain
from exportpipe.shapes.expr import Sizes
from exportpipe.shapes.sampling import typical
from exportpipe.user_code import blamed, compile_user_files_from_source
from exportpipe.validate.checker import Checker, seconds_per_call
from exportpipe.validate.inputs import Inputs
from exportpipe.validate.oracle import Oracle
from exportpipe.validate.replay import load_episode, save_episode
from exportpipe.validate.samples import Episode, Outcome, Probe, References, Sample, Tolerance
from exportpipe.validate.store import read_calls


class Jobs:
    def preload(self, modules: Sequence[str]) -> None:
        """A module that fails here fails again where it is needed, and is reported there."""
        for module in modules:
            with suppress(Exception):
                importlib.import_module(module)
        # Later searches for the model's functions then pass over all that the libraries hold.
        gc.freeze()

    def enter(self, environment: dict[str, str], folder: str, path: list[str]) -> None:
        """Take on the caller's surroundings, which may have changed since the server started."""
        kept = {name: os.environ[name] for name in ("ORT_DISABLE_TELEMETRY", "PYTORCH_NVML_BASED_CUDA_CHECK")}
        os.environ.clear()
        os.environ.update(environment | kept)
        os.chdir(folder)
        sys.path += [entry for entry in (*path, folder) if entry and entry not in sys.path]
        importlib.invalidate_caches()

    def obstacles(self, kind: str, options: dict[str, Any], lowers: bool) -> tuple[Problem | None, Problem | None]:
        """Why the backend cannot build here, and why it cannot run."""
        backend = backend_class(kind)(options)
        problem = backend.cannot_build() or (backend.cannot_lower() if lowers else None)
        return problem, None if problem else backend.cannot_run()

    def draft(self, request: Request) -> Draft:
        from exportpipe.drafting.probing import draft_for

        locate_from(Path.cwd())
        compile_user_files_from_source()
        return draft_for(request)

    # The model's worker.

    def load_model(self, spec: Spec, scratch: str) -> int:
        """Returns the bytes of its weights."""
        self.spec, self.recorder = spec, Recorder(scratch)
        locate_from(spec.path.parent)
        compile_user_files_from_source()
        self.recorder.start()
        self.model = build_model(spec.model)
        self.recorder.note_paths_in(with_environment([spec.model.args, spec.model.kwargs]))
        self.entries = {name: Entry(self.model, method) for name, method in spec.methods.items()}
        torch.set_num_threads(1)
        return sum(tensor.nbytes for tensor in (*self.model.parameters(), *self.model.buffers()))

    def dependencies(self) -> Observed:
        return self.recorder.observed

    # The tracer, a fork of the model's worker, and its own forks, one per lowering.

    def capture(self, tapped_at: Sample | None = None) -> dict[str, Captured]:
        """With `tapped_at`, only that sample's method, with each submodule's output added to its own."""
        self.rewriter = rewriter_for(self.spec)
        # Control-flow ops would trace a backward pass too.
        self.model.requires_grad_(False)
        self.captures: dict[str, Capture] = {}
        for name in [tapped_at.method] if tapped_at else self.entries:
            tracer = Tracer(self.entries[name], self.rewriter, with_environment(self.spec.model.device))
            try:
                self.captures[name] = capture_tapped(tracer) if tapped_at else capture(tracer)
            except ProblemError as error:
                raise ProblemError(replace(error.problem, method=name)) from error
        return {name: captured.summary for name, captured in self.captures.items()}

    def lower(self, target: Target, paths: dict[str, Path], elsewhere: Mapping[str, tuple[Domain, Sizes]]) -> Lowered:
        self.recorder.by_user_only = True
        job = Lowering(
            programs={name: captured.program for name, captured in self.captures.items()},
            paths=paths,
            contract=contract_for(self.spec, target, {name: c.summary for name, c in self.captures.items()}),
            rewriter=self.rewriter,
            optimize=target.optimize,
            data_sizes={name: captured.data_sizes for name, captured in self.captures.items()},
            examples=self._examples,
        )
        domains = {name: method.domain for name, method in self.spec.methods.items()}
        return lower_audited(_backend(target), job, domains, elsewhere)

    def _examples(self, method: str) -> list[list[torch.Tensor]]:
        inputs = Inputs(self.entries[method], 0)
        return [flat for _, flat in inputs.data] or [inputs.make(Sample(method, typical(inputs.method.domain)))]

    # The oracle, another fork of the model's worker, which no trace has touched.

    def become_oracle(self) -> dict[str, list[Sizes]]:
        """Returns the dims of each method's real examples."""
        self.oracle = Oracle(self.spec, self.model, self.entries)
        return {name: [dims for dims, _ in inputs.data] for name, inputs in self.oracle.inputs.items()}

    def references(self, episodes: list[Episode], watched: Collection[str], path: Path) -> References:
        return self.oracle.references(episodes, watched, path)

    def is_unstable(self, sample: Sample) -> bool:
        return self.oracle.is_unstable(sample)

    def tapped_references(self, episode: Episode, path: Path) -> References:
        return self.oracle.tapped_references(episode, path)

    def save_episode(self, episode: Episode, path: Path) -> None:
        save_episode(episode, self.oracle.inputs, path)

    def load_episode(self, path: Path) -> Episode:
        with blamed("samples", f"cannot replay {path.name}"):
            return load_episode(path, self.oracle.inputs)

    def time_eager(self, sample: Sample) -> float:
        return seconds_per_call(self.oracle.replaying((sample,)))

    # A checker, forked from the server, so that it has never seen the model.

    def open_artifact(self, spec: Spec, target: Target, paths: dict[str, Path], captured: dict[str, Captured]) -> None:
        inputs = {
            name: [dict(leaves(spec.methods[name].inputs))[path] for path in c.inputs] for name, c in captured.items()
        }
        has_state = any(summary.writes for summary in captured.values())
        try:
            self.checker = Checker(partial(_backend(target).open, paths, 1), inputs, has_state)
        except Exception as error:
            raise ProblemError(Problem("load-failed", f"the stock runtime cannot load it: {summary(error)}")) from error

    def check(self, references: References, tolerance: Tolerance, progress: Path) -> list[Outcome]:
        return self.checker.check(references, tolerance, progress)

    def runs_outside(self, probe: Probe) -> bool:
        return self.checker.runs_outside(probe)

    def time_artifact(self, references: References) -> float:
        return seconds_per_call(self.checker.timer(references))

    def embedded_contract(self, target: Target, path: Path) -> str | None:
        return _backend(target).read_contract(path)

    def bundle(self, target: Target, path: Path, references: References) -> None:
        calls = (call for call in read_calls(references.path) if len(call.episode) == 1)
        _backend(target).bundle(path, ((c.episode[0].method, c.inputs, list(c.outputs.values())) for c in calls))


def _backend(target: Target) -> Backend:
    return backend_class(target.type)(target.options)
