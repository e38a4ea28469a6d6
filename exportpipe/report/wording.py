"""The phrases that every format of the report shares."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from exportpipe.problems import Problem, in_bytes
from exportpipe.report.model import Report, TargetReport


def coverage_text(target: TargetReport, method: str) -> str:
    if not (coverage := target.coverage.get(method)):
        return ""
    total, tested = coverage["shapes"], coverage["tested"]
    if total == tested:
        return "its one shape tested" if total == 1 else f"all {total:,} shapes tested"
    shapes = f"{total:,} shapes" if total else "all shapes"
    if target.status not in ("passed", "unverified"):
        return f"{tested} of {shapes} tested"
    return f"guards {'proved' if coverage['proved'] else 'settled'} for {shapes}, {tested} tested"


def facts(target: TargetReport) -> list[str]:
    """A target's figures, in a few words each."""
    methods = list(target.coverage)
    parts = [f"{method}: " * (len(methods) > 1) + coverage_text(target, method) for method in methods]
    if ratios := [sample["sqnr"] for sample in target.samples if "sqnr" in sample]:
        parts.append(f"SQNR {min(ratios):.1f} dB or more")
    elif (error := target.max_abs_error()) is not None:
        parts.append(f"max error {error:.1e}" if error else "exact")
    parts += [in_bytes(target.size_bytes)] if target.size_bytes else []
    parts += [f"{row['artifact_ms']:.3g} ms, {row['speedup']:.2f}x eager" for row in target.latency if row["opt"]]
    return parts


def dim_text(dim: Mapping[str, Any]) -> str:
    step = f", multiples of {dim['multiple_of']}" * (dim.get("multiple_of", 1) > 1)
    return f"{dim['min']} to {dim['max']}{step}" + f", opt {dim.get('opt')}" * (dim.get("opt") is not None)


def repair_names(target: TargetReport) -> str:
    return ", ".join(dict.fromkeys(repair["name"] for repair in target.repairs if not repair.get("optimization")))


def distinct_problems(report: Report) -> list[tuple[list[str], Problem, str]]:
    """Each problem once, with the targets that have it and their status."""
    found: dict[str, tuple[list[str], Problem, str]] = {}
    for name, target in report.targets.items():
        for problem in target.problems:
            found.setdefault(repr(replace(problem, replay=None)), ([], problem, target.status))[0].append(name)
    return list(found.values())


def problem_lines(problem: Problem, report: Report) -> list[str]:
    has_methods = len(report.methods) > 1
    lines = [f"{problem.method}: " * (has_methods and bool(problem.method)) + f"{problem.message} [{problem.code}]"]
    if problem.location:
        lines.append(f"{problem.location}   {problem.source or ''}".rstrip())
    if problem.suggestion:
        first, *rest = problem.suggestion.splitlines()
        is_yaml = first.startswith(("dims:", "relations:", "checks:", "validation:"))
        lines += (
            [f"Try, in {report.config}:", *(f"  {line}" for line in (first, *rest))]
            if is_yaml
            else [f"Fix: {first}", *rest]
        )
    return lines + [f"Replay: {problem.replay}"] * bool(problem.replay)
