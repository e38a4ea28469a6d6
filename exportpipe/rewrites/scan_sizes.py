"""Inductor allocates a scan's results from the sizes among its operands, and fails on a size that is not there."""

from collections.abc import Iterator

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from exportpipe._upstream.names import aten, free_symbols, scan_op
from exportpipe._upstream.programs import all_nodes
from exportpipe.rewrites.graph_edits import insert, value


def apply(program: ExportedProgram) -> Iterator[Node]:
    for scan in (node for node in all_nodes(program) if node.target is scan_op):
        sources = {
            size.node.expr: (source, axis)
            for source in scan.graph.find_nodes(op="placeholder")
            for axis, size in enumerate(getattr(value(source), "shape", ()))
            if isinstance(size, torch.SymInt)
        }
        step, *others, operands = scan.args
        body = getattr(scan.graph.owning_module, step.target).graph  # type: ignore[union-attr,arg-type]
        needed = free_symbols(value(scan))
        sizes = [insert(scan, aten("sym_size.int"), *place) for symbol, place in sources.items() if symbol in needed]
        for size in sizes:
            with body.inserting_after(body.find_nodes(op="placeholder")[-1]):
                body.placeholder(size.name).meta["val"] = value(size)
        scan.args = (step, *others, (*operands, *sizes))  # type: ignore[misc]
        yield scan
