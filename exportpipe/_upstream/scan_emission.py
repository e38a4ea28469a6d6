"""ExecuTorch's scan keeps its state and its results at their planned sizes, so only the length could vary."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from executorch.exir.emit._emitter import _Emitter
from executorch.exir.schema import EValue, Instruction, Int, IntList, KernelCall, Null

from exportpipe._upstream.patching import expect, replaced

expect(_Emitter, _emit_scan="...", _get_operator="self, name, overload", _emit_evalue="self, val")


@contextmanager
def scans_resize_their_tensors() -> Iterator[None]:
    original = _Emitter._emit_scan

    def emit(emitter: Any, *args: Any) -> Any:
        start = len(emitter.chain.instructions)
        result = original(emitter, *args)
        emitter.chain.instructions[start:] = [
            new for old in emitter.chain.instructions[start:] for new in _resizing(emitter, old)
        ]
        return result

    with replaced(_Emitter, "_emit_scan", emit):
        yield


def _resizing(emitter: Any, instruction: Any) -> Iterator[Any]:
    """Instructions are added after the loop's body only, so that no jump moves."""

    def operator(name: str, overload: str) -> int:
        return int(emitter._get_operator(name, overload)[0])

    def value(content: Any) -> int:
        return int(emitter._emit_evalue(EValue(content)).id)

    call = instruction.instr_args
    if getattr(call, "op_index", None) == operator("aten::copy_", ""):
        state, source = call.args[:2]
        call.op_index, call.args = operator("aten::alias_copy", "out"), [source, state, state]
    elif getattr(call, "op_index", None) == operator("executorch_prim::et_copy_index", "tensor"):
        results, item, step = call.args
        sizes = [value(Int(0)) for _ in emitter.emitter_state.values[item].val.sizes]
        for axis, size in enumerate(sizes):
            yield Instruction(KernelCall(operator("aten::sym_size", "int"), [item, value(Int(axis)), size]))
        shape = value(IntList([step, *sizes]))
        yield Instruction(KernelCall(operator("aten::empty", "out"), [shape, value(Null()), results, results]))
    yield instruction
