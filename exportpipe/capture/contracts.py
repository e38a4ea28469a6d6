"""Writes down, from a config and its capture, the contract that an artifact will carry. Imports no torch."""

from collections.abc import Mapping

from exportpipe.config.spec import ConstInput, InputPath, IntInput, Leaf, Method, Spec, Target, flat_name, leaves
from exportpipe.findings import Captured
from exportpipe.runtime.contract import Contract, InputContract, MethodContract


def contract_for(spec: Spec, target: Target, captured: Mapping[str, Captured]) -> Contract:
    """A method that was not captured has its inputs in the config's order, and no outputs."""
    written = {buffer for summary in captured.values() for buffer in summary.writes}
    methods = {name: method_contract(method, captured.get(name), written) for name, method in spec.methods.items()}
    return Contract(spec.name, target.type, target.options, spec.domain, methods)


def method_contract(method: Method, captured: Captured | None, written: set[str]) -> MethodContract:
    declared = dict(leaves(method.inputs))
    assumptions = [f"{check}: {condition}" for check in method.checks for condition in check.require]
    assumptions += [f"{text} ({location})" for text, location in captured.assumptions] if captured else []
    return MethodContract(
        inputs=[input_contract(path, declared[path]) for path in (captured.inputs if captured else declared)],
        outputs=captured.outputs if captured else [],
        constants=[name for name, value in method.inputs.items() if isinstance(value, ConstInput)],
        state=sorted(written & {*captured.reads, *captured.writes}) if captured else [],
        assumptions=assumptions,
    )


def input_contract(path: InputPath, leaf: Leaf) -> InputContract:
    if isinstance(leaf, IntInput):
        return InputContract(flat_name(path), list(path), "int64", [], int=str(leaf.size))
    ends = [end.value if end.op == "const" else str(end) for end in leaf.range or ()]
    ends = [0, 1] if leaf.fill == "padding_mask" and leaf.dtype != "bool" else ends
    return InputContract(flat_name(path), list(path), leaf.dtype, [str(size) for size in leaf.shape], ends or None)
