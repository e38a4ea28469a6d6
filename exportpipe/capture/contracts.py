"""Writes down, from a config and its capture, the contract that an artifact will carry. Imports no torch."""

from collections.abc import Mapping

from exportpipe.config.spec import ConstInput, InputPath, IntInput, Leaf, Method, Spec, Target, flat_name, leaves
from exportpipe.findings import Captured
from exportpipe.runtime.contract import Contract, InputContract, MethodContract


def contract_for(spec: Spec, target: Target, captured: Mapping[str, Captured], in_place: bool = False) -> Contract:
    """A method that was not captured has its inputs in the config's order, and no outputs.

    `in_place` is for a runtime that can write to the caller's tensors.
    """
    written = {buffer for summary in captured.values() for buffer in summary.writes}
    methods = {
        name: _method_contract(method, captured.get(name), written, in_place) for name, method in spec.methods.items()
    }
    return Contract(spec.name, target.type, target.options, spec.domain, methods)


def _method_contract(method: Method, captured: Captured | None, written: set[str], in_place: bool) -> MethodContract:
    declared = dict(leaves(method.inputs))
    assumptions = [f"{check}: {condition}" for check in method.checks for condition in check.require]
    assumptions += [f"{text} ({location})" for text, location in captured.assumptions] if captured else []
    outputs, written_inputs = (captured.outputs, captured.written_inputs) if captured else ([], [])
    return MethodContract(
        inputs=[input_contract(path, declared[path]) for path in (captured.inputs if captured else declared)],
        outputs=outputs[: len(outputs) - len(written_inputs)] if in_place else outputs,
        constants=[name for name, value in method.inputs.items() if isinstance(value, ConstInput)],
        state=sorted(written & {*captured.reads, *captured.writes}) if captured else [],
        assumptions=assumptions,
        written_inputs=written_inputs,
    )


def input_contract(path: InputPath, leaf: Leaf) -> InputContract:
    if isinstance(leaf, IntInput):
        return InputContract(flat_name(path), list(path), "int64", [], int=str(leaf.size))
    ends = [end.value if end.op == "const" else str(end) for end in leaf.range or ()]
    ends = [0, 1] if leaf.fill == "padding_mask" and leaf.dtype != "bool" else ends
    return InputContract(flat_name(path), list(path), leaf.dtype, [str(size) for size in leaf.shape], ends or None)
