"""What XNNPACK's runtime can do, or needs, that its exporter does not know."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from executorch.backends.xnnpack._passes.channels_last_tagged_reshape_pass import ChannelsLastTaggedReshapePass
from executorch.backends.xnnpack.operators import node_visitor
from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS
from executorch.backends.xnnpack.partition.config.generic_node_configs import BMMConfig
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir.dialects._ops import ops

from exportpipe._upstream import previous_pair
from exportpipe._upstream.patching import expect, replaced

expect(ChannelsLastTaggedReshapePass, memory_sensitive_ops_nchw="...")
expect(node_visitor, _node_visitor_dict="...")


class _MatmulConfig(BMMConfig):  # type: ignore[misc]
    """The batched product takes any rank. As `bmm` it needs reshapes, which split the partition."""

    target_name = "matmul.default"


# The public decorator takes a subclass, and keeps no visitor's class to derive one from.
node_visitor._node_visitor_dict["aten.matmul.default"] = node_visitor._node_visitor_dict["aten.bmm.default"]


def xnnpack_partitioner() -> Any:
    return XnnpackPartitioner([*ALL_PARTITIONER_CONFIGS, _MatmulConfig])


@contextmanager
def axis_ops_get_the_usual_layout() -> Iterator[None]:
    """After a convolution a tensor is channels-last, and a product would work along the wrong axes."""
    needed: Any = ChannelsLastTaggedReshapePass.memory_sensitive_ops_nchw
    needed = needed | {getattr(ops.edge.aten, name).default for name in ("matmul", *previous_pair.AXIS_OPS)}
    with replaced(ChannelsLastTaggedReshapePass, "memory_sensitive_ops_nchw", needed):
        yield
