"""`exportpipe plan`. Like `check`, it runs no code, so it shows what is known before a trace."""

import json
from argparse import Namespace
from collections.abc import Iterator
from itertools import groupby

from exportpipe.backends.base import backend_class
from exportpipe.capture.contracts import contract_for
from exportpipe.cli.terminal import printable
from exportpipe.config.loading import load_specs
from exportpipe.config.spec import IntInput, Method, Spec, flat_name, leaves
from exportpipe.pipeline.building import artifact_names
from exportpipe.pipeline.config_run import chosen_targets
from exportpipe.pipeline.results import Options
from exportpipe.pipeline.running import select
from exportpipe.report.wording import dim_text
from exportpipe.shapes.expr import describe
from exportpipe.shapes.sampling import example
from exportpipe.validate.plan import base_samples


def main(arguments: Namespace) -> int:
    options = Options(targets=tuple(arguments.target))
    for spec in select(load_specs(arguments.paths, arguments.set), options, None):
        print(printable("\n".join(_lines(spec, options))))
    return 0


def _lines(spec: Spec, options: Options) -> Iterator[str]:
    model = spec.model
    arguments = [*map(repr, model.args), *(f"{name}={value!r}" for name, value in model.kwargs.items())]
    yield f"{spec.name}: {model.entrypoint.text}({', '.join(arguments)})"
    yield from (f"  dim {dim.name}: {dim_text(vars(dim))}" for dim in spec.domain.dims)
    yield from (f"  relation {relation}" for relation in spec.domain.relations)
    for method in spec.methods.values():
        yield from _method_lines(spec, method)
    for target in chosen_targets(spec, options):
        files = ", ".join(dict.fromkeys(artifact_names(target, list(spec.methods)).values()))
        yield (
            f"  target {target.name}: {target.type} {json.dumps(target.options)} -> {files}"
            + " (optional)" * target.optional
        )
        for key, value in backend_class(target.type)(target.options).plan(contract_for(spec, target, {})).items():
            yield f"    {key}: {json.dumps(value)}"


def _method_lines(spec: Spec, method: Method) -> Iterator[str]:
    domain, point = method.domain, example(method.domain)
    yield f"  torch.export.export({method.call.text}), first traced at {describe(point)}"
    for path, leaf in leaves(method.inputs):
        if isinstance(leaf, IntInput):
            yield f"    {flat_name(path)}: int {leaf.size}, as an int64 scalar"
            continue
        extents = {axis: (size, *domain.extent(size)) for axis, size in enumerate(leaf.shape)}
        dynamic = [f"{axis}: Dim({str(size)!r}, min={a}, max={b})" for axis, (size, a, b) in extents.items() if a < b]
        shape = ", ".join(map(str, leaf.shape))
        yield f"    {flat_name(path)}: {leaf.dtype} [{shape}], dynamic {{{', '.join(dynamic)}}}"
    yield from (f"    check on {check}: {condition}" for check in method.checks for condition in check.require)
    count = domain.count()
    total = f"{count:,}" if count else "very many"
    yield f"    tested, of {total} shapes (the audit and a cheap model add more):"
    shapes = [sample for sample in base_samples(spec, method, None) if sample.origin != "values"]
    for origin, group in groupby(shapes, lambda sample: sample.origin):
        yield f"      {origin}: {'; '.join(describe(sample.dims) for sample in group)}"
