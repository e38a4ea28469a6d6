"""A weight that both a kernel and a delegate read, such as a tied embedding, would be stored once for each."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from executorch.exir._serialize import _program
from executorch.exir._serialize._cord import Cord

from exportpipe._upstream.patching import expect, replaced

# The delegate's data must be aligned like this, so the kernels' constants are too.
ALIGNMENT = 64
_WORTH_SHARING = 1 << 12

expect(
    _program,
    _extract_constant_segment="constant_buffer, tensor_alignment",
    _extract_named_data="program, segments, ...",
    _program_to_flatbuffer="program, ...",
)


@contextmanager
def tied_weights_stored_once() -> Iterator[None]:
    """A file's segments are offsets and sizes, so the delegate's can point into the constants' segment."""
    extract_constants, extract_named, finish = (
        _program._extract_constant_segment,
        _program._extract_named_data,
        _program._program_to_flatbuffer,
    )
    constants: list[tuple[bytes, int]] = []
    shared: dict[int, tuple[int, int]] = {}

    def note_constants(buffers: Any, tensor_alignment: int | None = None) -> Any:
        data, offsets = extract_constants(buffers, tensor_alignment)
        if tensor_alignment:
            constants[:] = [(buffer.storage, offset) for buffer, offset in zip(buffers, offsets, strict=True)]
        return data, offsets

    def leave_out_twins(program: Any, segments: list[Any], *args: Any) -> None:
        first, sizes = len(segments), {len(data) for data, _ in constants if len(data) >= _WORTH_SHARING}
        extract_named(program, segments, *args)
        for index, segment in list(enumerate(segments))[first:]:
            content = bytes(segment.data) if len(segment.data) in sizes else None
            for offset in [at for data, at in constants if data == content and at % segment.alignment == 0][:1]:
                shared[index], segment.data = (offset, len(segment.data)), Cord()

    def point_at_twins(program: Any, **options: Any) -> Any:
        for index, (offset, size) in shared.items():
            start = program.segments[program.constant_segment.segment_index].offset
            program.segments[index].offset, program.segments[index].size = start + offset, size
        return finish(program, **options)

    with (
        replaced(_program, "_extract_constant_segment", note_constants),
        replaced(_program, "_extract_named_data", leave_out_twins),
        replaced(_program, "_program_to_flatbuffer", point_at_twins),
    ):
        yield
