"""ExecuTorch plans all branches and loop bodies of a graph into one stretch of memory.

A branch's result is not copied out of there, so the next branch or loop overwrites it while it is still needed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from executorch.exir import memory_planning
from torch.fx import GraphModule, Node

from exportpipe._upstream.patching import expect, replaced

_FLOOR = "exportpipe_memory_floor"

expect(
    memory_planning,
    _apply_algo_to_submodules="algo, graph_module, alignment, graph_signature",
    _handle_submodule="algo, parent_graph_module, alignment, submodule_node, graph_signature, alloc_graph_input",
    _merge_bufsizes="bufsizes, new_bufsizes",
)


@contextmanager
def branch_results_keep_their_memory() -> Iterator[None]:
    with replaced(memory_planning, "_apply_algo_to_submodules", _plan_inner_graphs):
        yield


def _plan_inner_graphs(algo: Any, module: GraphModule, alignment: int, signature: Any = None) -> list[int]:
    """Returns where the module's own tensors may start. Only the two sides of one branch share memory."""
    used: list[int] = list(module.meta.get(_FLOOR, ()))

    def plan(graphs: Any, owns_inputs: bool = False) -> None:
        floor = tuple(used)
        graph: Node
        for graph in graphs:
            getattr(module, str(graph.target)).meta[_FLOOR] = floor
            sizes = memory_planning._handle_submodule(algo, module, alignment, graph, signature, owns_inputs)
            memory_planning._merge_bufsizes(used, sizes)

    for node in memory_planning.get_cond_nodes(module):
        plan(node.args[1:3])
    for node in memory_planning.get_while_nodes(module):
        plan(node.args[:2])
    loops = [*memory_planning.get_map_nodes(module), *memory_planning.get_scan_nodes(module)]
    plan([node.args[0] for node in loops], owns_inputs=True)
    return used
