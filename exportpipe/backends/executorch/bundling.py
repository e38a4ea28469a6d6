"""ExecuTorch's bundled program: the `.pte` with inputs and eager's outputs, for a test on the device."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from exportpipe._upstream.bundled_program import Case, bundled

# Upstream serialises through JSON, and a phone has to hold the result.
_MOST_CASES = 16
_MOST_BYTES = 4 << 20


def write_bundle(path: Path, samples: Iterable[tuple[str, Any, Any]]) -> None:
    cases, total = defaultdict[str, list[Case]](list), 0
    for method, inputs, outputs in samples:
        size = sum(tensor.nbytes for tensor in (*inputs, *outputs))
        if method not in cases or (len(cases[method]) < _MOST_CASES and total + size <= _MOST_BYTES):
            cases[method].append(([t.clone() for t in inputs], [t.clone() for t in outputs]))
            total += size
    path.with_suffix(".bpte").write_bytes(bundled(path, cases))
