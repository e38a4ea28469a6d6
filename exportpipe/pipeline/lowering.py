"""Runs a backend's lowering in a worker, with a fresh ledger on each method."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from exportpipe._upstream.convolution import no_kernel_choice
from exportpipe._upstream.exporting import env_of, forget_cached_shapes
from exportpipe._upstream.programs import outputs_as_writes
from exportpipe._upstream.shape_env import every_guard_visible, running_location
from exportpipe.backends.base import Backend, Lowering
from exportpipe.capture.diagnosis import explain, narrowed_range
from exportpipe.pipeline.results import Lowered
from exportpipe.problems import ProblemError
from exportpipe.shapes.domain import Domain
from exportpipe.shapes.expr import Sizes
from exportpipe.shapes.ledger import Ledger


def lower_audited(
    backend: Backend, job: Lowering, domains: Mapping[str, Domain], elsewhere: Mapping[str, tuple[Domain, Sizes]]
) -> Lowered:
    """`elsewhere` gives a method a region and a point other than its domain and its example."""
    envs = {method: env_of(program) for method, program in job.programs.items()}
    for method, env in envs.items():
        region, point = elsewhere.get(method, (domains[method], env.ledger.point))
        env.ledger, env.on_specialization = Ledger(region, point, running_location, tests_size_one=True), None
        forget_cached_shapes(job.programs[method])
        if written := job.contract.methods[method].written_in_place:
            outputs_as_writes(job.programs[method], written)
    try:
        with every_guard_visible(), no_kernel_choice(), torch.no_grad():
            built = backend.lower(job)
    except ProblemError, OSError, MemoryError:
        raise
    except Exception as error:
        method = next(iter(envs))
        raise ProblemError(explain("lowering-failed", error, envs[method], job.data_sizes[method])) from error
    for method, env in envs.items():
        if problem := narrowed_range(env, domains[method]):
            raise ProblemError(replace(problem, method=method))
    findings = {method: env.ledger.findings() for method, env in envs.items()}
    return Lowered(built, list(dict.fromkeys(job.repairs)), findings)
