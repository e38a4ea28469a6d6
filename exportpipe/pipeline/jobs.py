"""What a worker can be asked to do. Its attributes are its state, which its forks inherit."""

import gc
import importlib
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from exportpipe._upstream.programs import set_buffers
from exportpipe.backends.base import Backend, Lowering, backend_class
from exportpipe.capture.audit import capture, capture_tapped
from exportpipe.capture.entry import Entry
from exportpipe.capture.methods import capture_methods
from exportpipe.capture.model import build_model
from exportpipe.config.interpolation import with_environment
from exportpipe.config.spec import Spec, Target, leaves
from exportpipe.drafting.draft import Draft, Request
from exportpipe.findings import Captured
from exportpipe.locations import locate_from
from exportpipe.pipeline.contracts import target_contract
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
from exportpipe.validate import history
from exportpipe.validate.arbiter import Arbiter
from exportpipe.validate.branch_search import BranchSearch
from exportpipe.validate.checker import Checker, seconds_per_call
from exportpipe.validate.eager import Eager
from exportpipe.validate.inputs import Inputs
from exportpipe.validate.oracle import Oracle
from exportpipe.validate.replay import load_episode, save_episode
from exportpipe.validate.samples import Episode, Outcome, Probe, References, Sample, Side, Tolerance, is_extreme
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
        entries = {tapped_at.method: self.entries[tapped_at.method]} if tapped_at else self.entries
        device = with_environment(self.spec.model.device)
        self.captures = capture_methods(entries, self.rewriter, device, capture_tapped if tapped_at else capture)
        return {name: captured.summary for name, captured in self.captures.items()}

    def start_from(self, state: Mapping[str, Any]) -> None:
        """Give these buffers other initial values in what is lowered next."""
        for captured in self.captures.values():
            set_buffers(captured.program, state)

    def follow_branches(self, references: References, state: Mapping[str, Any]) -> dict[str, list[Side]]:
        """The sides that neither these calls nor earlier ones took. `state` is as for `start_from`."""
        if not hasattr(self, "branches"):
            self.branches = BranchSearch(self.captures, self.entries, self.spec.validation.seed)
        buffers = dict(self.model.named_buffers())
        self.branches.note(references, {name: buffers[name].new_tensor(values) for name, values in state.items()})
        return self.branches.sides_not_taken()

    def search_branches(self, path: Path) -> References:
        # This renews torch's thread pool after the fork. Autograd's own threads would race to, and abort.
        torch.set_num_threads(1)
        return self.branches.search(path)

    def lower(self, target: Target, paths: dict[str, Path], elsewhere: Mapping[str, tuple[Domain, Sizes]]) -> Lowered:
        self.recorder.by_user_only = True
        job = Lowering(
            programs={name: captured.program for name, captured in self.captures.items()},
            paths=paths,
            contract=target_contract(self.spec, target, {name: c.summary for name, c in self.captures.items()}),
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
        self.eager = Eager(self.spec, self.model, self.entries)
        self.oracle = Oracle(self.eager)
        return {name: [dims for dims, _ in inputs.data] for name, inputs in self.eager.inputs.items()}

    def learn(self, captured: Mapping[str, Captured]) -> None:
        self.eager.learn(captured)

    def references(self, episodes: list[Episode], path: Path) -> References:
        return self.oracle.references(episodes, path)

    def store_inputs(self, found: References) -> list[Sample]:
        calls = ((call.episode[0], call.inputs) for call in read_calls(found))
        return [self.eager.inputs[sample.method].stored_as(sample, flat) for sample, flat in calls]

    def settle(self, disputed: References, tolerance: Tolerance) -> list[Outcome]:
        return Arbiter(self.eager, self.spec.validation.compare if tolerance.is_custom else None).settle(
            disputed, tolerance
        )

    def move_ahead(self, one_round: Episode) -> tuple[int, dict[str, Any]]:
        return history.move_ahead(self.eager, one_round)

    def uncarried_cause(self, episode: Episode) -> Problem | None:
        return history.uncarried_cause(self.eager, episode)

    def tapped_references(self, episode: Episode, path: Path) -> References:
        return self.oracle.tapped_references(episode, path)

    def save_episode(self, episode: Episode, path: Path) -> None:
        save_episode(episode, self.eager.inputs, path)

    def load_episode(self, path: Path) -> Episode:
        with blamed("samples", f"cannot replay {path.name}"):
            return load_episode(path, self.eager.inputs)

    def time_eager(self, sample: Sample) -> float:
        self.eager.restart()
        return seconds_per_call(partial(self.eager.call, sample, self.eager.make(sample)))

    # A checker, forked from the server, so that it has never seen the model.

    def open_artifact(self, spec: Spec, target: Target, paths: dict[str, Path], captured: dict[str, Captured]) -> None:
        inputs = {
            name: [dict(leaves(spec.methods[name].inputs))[path] for path in c.inputs] for name, c in captured.items()
        }
        has_state = any(summary.writes for summary in captured.values())
        methods = target_contract(spec, target, captured).methods
        in_place = {name: method.written_in_place for name, method in methods.items()}
        self.checking_threads = _backend(target).checking_threads
        try:
            self.checker = Checker(partial(_backend(target).open, paths, 1), inputs, in_place, has_state)
        except Exception as error:
            raise ProblemError(Problem("load-failed", f"the stock runtime cannot load it: {summary(error)}")) from error

    def check(self, references: References, tolerance: Tolerance, progress: Path, disputed: Path) -> list[Outcome]:
        torch.set_num_threads(self.checking_threads)
        return self.checker.check(references, tolerance, progress, disputed)

    def runs_outside(self, probe: Probe) -> bool:
        return self.checker.runs_outside(probe)

    def time_artifact(self, references: References) -> float:
        torch.set_num_threads(1)
        return seconds_per_call(self.checker.timer(references))

    def embedded_contract(self, target: Target, path: Path) -> str | None:
        return _backend(target).read_contract(path)

    def bundle(self, target: Target, path: Path, references: References) -> None:
        calls = (call for call in read_calls(references) if len(call.episode) == 1 and not is_extreme(call.episode))
        _backend(target).bundle(path, ((c.episode[0].method, c.inputs, list(c.outputs.values())) for c in calls))


def _backend(target: Target) -> Backend:
    return backend_class(target.type)(target.options)
