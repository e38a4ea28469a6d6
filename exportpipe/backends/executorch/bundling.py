"""ExecuTorch's bundled program: the `.pte` with inputs and eager's outputs, for a test on the device."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from executorch.devtools.bundled_program.config import MethodTestCase, MethodTestSuite
from executorch.devtools.bundled_program.core import BundledProgram
from executorch.devtools.bundled_program.serialize import serialize_from_bundled_program_to_flatbuffer

# Upstream serialises through JSON, and a phone has to hold the result.
_MOST_CASES = 16
_MOST_BYTES = 4 << 20


def write_bundle(path: Path, samples: Iterable[tuple[str, Any, Any]]) -> None:
    cases, total = defaultdict[str, list[Any]](list), 0
    for method, inputs, outputs in samples:
        size = sum(tensor.nbytes for tensor in (*inputs, *outputs))
        if method not in cases or (len(cases[method]) < _MOST_CASES and total + size <= _MOST_BYTES):
            cases[method].append(MethodTestCase([t.clone() for t in inputs], [t.clone() for t in outputs]))
            total += size
    suites = [MethodTestSuite(method, own) for method, own in cases.items()]
    bundled = BundledProgram(None, suites, pte_file_path=str(path))
    path.with_suffix(".bpte").write_bytes(serialize_from_bundled_program_to_flatbuffer(bundled))
