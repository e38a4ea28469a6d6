"""Capture and lowering without workers, for tests that reach into them."""

from contextlib import nullcontext
from functools import cache

from exportpipe.backends.base import Lowering, backend_class
from exportpipe.capture.entry import Entry
from exportpipe.capture.methods import capture_methods
from exportpipe.config.loading import load_spec
from exportpipe.pipeline.contracts import target_contract
from exportpipe.pipeline.lowering import lower_audited
from exportpipe.rewrites.applying import rewriter_for


def captured(project, model):
    spec = load_spec(project.config)
    entry = Entry(model.eval().requires_grad_(False), spec.methods["forward"])
    return spec, capture_methods({"forward": entry}, rewriter_for(spec), "cpu")["forward"]


def lowered(project, model):
    """The config's one target: what its lowering found, and a function that loads and calls the artifact."""
    spec, result = captured(project, model)
    (target,) = spec.targets.values()
    backend = backend_class(target.type)(target.options)
    paths = {"forward": project.folder / f"artifact{backend.suffix}"}
    contract = target_contract(spec, target, {"forward": result.summary})
    job = Lowering(
        {"forward": result.program}, paths, contract, rewriter_for(spec), target.optimize, {"forward": {}}, None
    )
    findings = lower_audited(backend, job, {"forward": spec.domain}, {})
    findings.repairs += result.summary.repairs
    opened = cache(lambda: backend.open(paths, None))
    return findings, lambda *inputs: opened()["forward"](inputs)


def switch_off(monkeypatch, patch):
    monkeypatch.setattr(patch, lambda *_: nullcontext())
