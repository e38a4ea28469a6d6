"""Private and experimental names of torch that are used as they are, under the names that we know them by."""

import torch
from torch._higher_order_ops.cond import cond_op
from torch._higher_order_ops.scan import scan_op
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx.experimental.symbolic_shapes import (
    GuardOnDataDependentSymNode,
    free_symbols,
    free_unbacked_symbols,
    statically_known_true,
)
from torch.fx.traceback import preserve_node_meta, set_stack_trace
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

__all__ = [
    "GuardOnDataDependentSymNode",
    "HigherOrderOperator",
    "OpOverload",
    "OpOverloadPacket",
    "TorchDispatchMode",
    "WeakIdKeyDictionary",
    "cond_op",
    "free_symbols",
    "free_unbacked_symbols",
    "preserve_node_meta",
    "pytree",
    "scan_op",
    "set_stack_trace",
    "statically_known_true",
    "unset_fake_temporarily",
]

assume = torch._check
SYM_SQRT = torch._sym_sqrt  # type: ignore[attr-defined]
PACK, UNPACK = torch._pack_padded_sequence, torch._pad_packed_sequence
TORCHSCRIPT_LOADER = torch.jit._serialization.__file__
ASSERT_SCALAR = torch.ops.aten._assert_scalar.default
ASSERTIONS = {
    ASSERT_SCALAR,
    torch.ops.aten._assert_async.msg,
    torch.ops.aten._assert_async.default,
    torch.ops.aten._assert_tensor_metadata.default,
    torch.ops.aten.sym_constrain_range.default,
    torch.ops.aten.sym_constrain_range_for_size.default,
}


def aten(name: str) -> OpOverload:
    """An ATen op by `name.overload`."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")  # type: ignore[no-any-return]


def schema_of(op: OpOverload) -> torch.FunctionSchema:
    return op._schema
