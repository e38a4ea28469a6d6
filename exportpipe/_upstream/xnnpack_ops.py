"""What XNNPACK's runtime can do, or needs, that its exporter does not know."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from executorch.backends.xnnpack._passes.channels_last_tagged_reshape_pass import ChannelsLastTaggedReshapePass
from executorch.backends.xnnpack.operators import node_visitor
from executorch.backends.xnnpack.partition.config.generic_node_configs import BMMConfig
from executorch.exir.dialects._ops import ops

from exportpipe._upstream.patching import replaced


class MatmulConfig(BMMConfig):  # type: ignore[misc]
    """The batched product takes any rank. As `bmm` it needs reshapes, which split the partition."""

    target_name = "matmul.default"


node_visitor._node_visitor_dict["aten.matmul.default"] = node_visitor._node_visitor_dict["aten.bmm.default"]


@contextmanager
def axis_ops_get_the_usual_layout() -> Iterator[None]:
    """After a convolution a tensor is channels-last, and these ops would work along the wrong axis."""
    names = ("_softmax", "view_copy", "matmul")
    needed: Any = ChannelsLastTaggedReshapePass.memory_sensitive_ops_nchw
    needed = needed | {getattr(ops.edge.aten, name).default for name in names}
    with replaced(ChannelsLastTaggedReshapePass, "memory_sensitive_ops_nchw", needed):
        yield
