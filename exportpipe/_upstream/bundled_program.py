"""ExecuTorch's bundled program, from its developer tools."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from executorch.devtools.bundled_program.config import MethodTestCase, MethodTestSuite
from executorch.devtools.bundled_program.core import BundledProgram
from executorch.devtools.bundled_program.serialize import serialize_from_bundled_program_to_flatbuffer

# The inputs of a call, and the outputs expected.
type Case = tuple[list[torch.Tensor], list[torch.Tensor]]


def bundled(path: Path, cases: Mapping[str, Sequence[Case]]) -> bytes:
    suites = [MethodTestSuite(method, [MethodTestCase(*case) for case in own]) for method, own in cases.items()]
    return serialize_from_bundled_program_to_flatbuffer(BundledProgram(None, suites, pte_file_path=str(path)))  # type: ignore[no-any-return]
