"""The backend's face: what it can do here, and how its artifacts load."""

import base64
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from exportpipe.backends.base import Backend, Built, Lowering, Runner, missing_packages
from exportpipe.problems import Problem

CONTRACT_KEY = "exportpipe.contract"
STATE_KEY = "exportpipe.initial_state"

# Importing onnxruntime starts a thread that uploads telemetry, and that can abort a forked process.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


class Onnx(Backend):
    suffix = ".onnx"
    shares_state = True

    def cannot_build(self) -> Problem | None:
        return missing_packages("onnx", "onnx", "onnxscript", "onnxruntime")

    def cannot_lower(self) -> Problem | None:
        from exportpipe._upstream.versions import unsupported

        return unsupported("torch", "exportpipe.backends.onnx.lowering")

    def lower(self, job: Lowering) -> Built:
        from exportpipe.backends.onnx.lowering import lower

        return lower(job, self.options)

    def open(self, paths: Mapping[str, Path], threads: int | None) -> dict[str, Runner]:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or 0
        state: dict[str, Any] = {}
        sessions = {m: onnxruntime.InferenceSession(p, options, ["CPUExecutionProvider"]) for m, p in paths.items()}
        return {method: _runner(session, state) for method, session in sessions.items()}

    @classmethod
    def read_contract(cls, path: Path) -> str | None:
        import onnx

        properties = onnx.load(path, load_external_data=False).metadata_props
        return next((entry.value for entry in properties if entry.key == CONTRACT_KEY), None)


def _runner(session: Any, state: dict[str, Any]) -> Runner:
    """Feeds each `state.*` input from the last `next_state.*` output of any method."""
    import numpy
    import torch

    initial = session.get_modelmeta().custom_metadata_map.get(STATE_KEY)
    own = dict(numpy.load(io.BytesIO(base64.b64decode(initial)))) if initial else {}
    state.update(own)
    names = [node.name for node in session.get_inputs() if node.name not in own]

    def run(flat: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        feed = {name: tensor.numpy() for name, tensor in zip(names, flat, strict=True)}
        outputs = session.run(None, feed | {name: state[name] for name in own})
        count = len(outputs) - len(own)
        state.update(zip(own, outputs[count:], strict=True))
        return [torch.from_numpy(output) for output in outputs[:count]]

    return run
