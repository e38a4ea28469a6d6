"""A backend plug-in that misbehaves on request, to show that validation can fail."""

import itertools
import os
import signal
import time
from dataclasses import replace

from exportpipe.backends.base import Built
from exportpipe.backends.pt2 import Pt2
from exportpipe.problems import Problem

CALLS = itertools.count()
ON_OUTPUT = {
    "none": lambda y: y,
    "values": lambda y: y * 1.5,
    "one_draw": lambda y: y + (next(CALLS) == 0),
    "shape": lambda y: y.unsqueeze(0),
    "dtype": lambda y: y.double(),
    "nan": lambda y: y * float("nan"),
    "abort": lambda y: os.abort(),
    "hang": lambda y: time.sleep(600),
    "raise": lambda y: 1 / 0,
}
ON_LOWERING = {
    "abort_lowering": os.abort,
    "killed_lowering": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "hang_lowering": lambda: time.sleep(600),
}


class Double(Pt2):
    def cannot_run(self):
        return Problem("cannot-run-here", "no device") if os.environ.get("DOUBLE_HAS_NO_DEVICE") else None

    def lower(self, job):
        import torch
        from torch.fx.experimental.symbolic_shapes import constrain_range

        ON_LOWERING.get(self.options["fault"], lambda: None)()
        if self.options["fault"] == "when_optimized" and job.optimize:
            for program in job.programs.values():
                node = next(node for node in program.graph.nodes if node.name == "relu")
                node.target = torch.ops.aten.abs.default
                job.note("views", [node], optimization=True)
        size = next(node for node in job.programs["forward"].graph.nodes if node.name == "x").meta["val"].shape[0]
        if self.options["fault"] == "narrow":
            constrain_range(size, min=1, max=20_480)
        if self.options["fault"].endswith("_guard") and size > 20_480 and self.options["fault"] == "wrong_guard":
            return Built(fingerprint="another kernel")
        return replace(super().lower(job), fingerprint="the usual kernel")

    def open(self, paths, threads):
        spoil = ON_OUTPUT.get(self.options["fault"], ON_OUTPUT["none"])

        def spoiled(run):
            return lambda flat: [spoil(y) if len(flat[0]) >= self.options["from_size"] else y for y in run(flat)]

        return {method: spoiled(run) for method, run in super().open(paths, threads).items()}
