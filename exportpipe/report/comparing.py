"""What changed between two reports, and whether for the worse."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from exportpipe.problems import in_bytes
from exportpipe.report.model import Report, TargetReport
from exportpipe.report.wording import dim_text, repair_names
from exportpipe.runtime.contract import domain_from_data
from exportpipe.shapes.expr import all_of, apply, describe, name
from exportpipe.shapes.search import UndecidedError

# How much a figure may grow before that is a regression. Timings are noisy; rounding error varies more still.
SIZE_GROWTH, LATENCY_GROWTH, ERROR_GROWTH = 1.1, 1.25, 10
_RANK = {"failed": 0, "skipped": 1, "unverified": 2, "passed": 3}


class Change(NamedTuple):
    text: str
    is_regression: bool = False


def changes(old: Report, new: Report) -> list[Change]:
    found = list(_range_changes(old, new))
    found += [Change(f"method {method}: removed", True) for method in old.methods if method not in new.methods]
    found += [Change(f"method {method}: added") for method in new.methods if method not in old.methods]
    assumed = [{f"{check['on']}: {text}" for check in r.checks for text in check["require"]} for r in (old, new)]
    found += [
        Change(f"check {check}: {'added' if check in assumed[1] else 'removed'}")
        for check in sorted(assumed[0] ^ assumed[1])
    ]
    for target in {**old.targets, **new.targets}:
        before, after = old.targets.get(target), new.targets.get(target)
        if before and after:
            found += _interface_changes(before, after)
            found += [Change(f"{target}: {text}", worse) for text, worse in _target_changes(before, after)]
        elif before:
            found.append(Change(f"{target}: removed", before.status == "passed"))
        elif after:
            found.append(Change(f"{target}: added, {after.status}", not after.is_acceptable))
    return list(dict.fromkeys(found))


def _range_changes(old: Report, new: Report) -> Iterator[Change]:
    for dim in {**old.dims, **new.dims}:
        if (before := old.dims.get(dim)) != (after := new.dims.get(dim)):
            yield Change(
                f"dim {dim}: {dim_text(before) if before else 'none'} -> {dim_text(after) if after else 'none'}"
            )
    for relation in sorted({*old.relations} ^ {*new.relations}):
        yield Change(f"relation {relation}: {'added' if relation in new.relations else 'removed'}")
    was, now = (domain_from_data({"dims": r.dims, "relations": r.relations}) for r in (old, new))
    conditions = [relation for relation in now.relations if relation.names <= set(was.names)]
    for kept in (kept for kept in now.dims if kept.name in was.names):
        size = name(kept.name)
        conditions.append(
            all_of(
                [
                    apply(">=", size, kept.min),
                    apply("<=", size, kept.max),
                    apply("==", apply("%", size, kept.multiple_of), 0),
                ]
            )
        )
    try:
        if lost := next(filter(None, (was.find(condition.negated()) for condition in conditions)), None):
            yield Change(f"range narrowed: {describe(lost)} is no longer legal", True)
    except UndecidedError:
        yield Change("cannot tell whether the range was narrowed", True)


def _interface_changes(before: TargetReport, after: TargetReport) -> Iterator[Change]:
    for method in before.methods.keys() & after.methods.keys():
        was, now = before.methods[method], after.methods[method]
        names = [[declared["name"] for declared in side["inputs"]] for side in (was, now)]
        if names[0] != names[1]:
            yield Change(f"{method}: argument order ({', '.join(names[0])}) -> ({', '.join(names[1])})", True)
        if was["outputs"] != now["outputs"]:
            is_extended = now["outputs"][: len(was["outputs"])] == was["outputs"]
            yield Change(
                f"{method}: outputs ({', '.join(was['outputs'])}) -> ({', '.join(now['outputs'])})", not is_extended
            )
        for a, b in ((a, b) for a in was["inputs"] for b in now["inputs"] if a["name"] == b["name"]):
            for key in (key for key in ("dtype", "shape", "range") if a[key] != b[key]):
                yield Change(f"{method}: {a['name']} {key} {a[key]} -> {b[key]}", not _takes_more(key, a[key], b[key]))


def _takes_more(key: str, old: Any, new: Any) -> bool:
    if key == "shape":
        return len(old) == len(new) and all(a == b or not b.isdecimal() for a, b in zip(old, new, strict=True))
    is_numeric = key == "range" and old and not any(isinstance(end, str) for end in (*old, *(new or ())))
    return key == "range" and (new is None or bool(is_numeric and new[0] <= old[0] and old[1] <= new[1]))


def _target_changes(before: TargetReport, after: TargetReport) -> Iterator[Change]:
    if before.status != after.status:
        yield Change(f"{before.status} -> {after.status}", _RANK[after.status] < _RANK[before.status])
    if repair_names(before) != repair_names(after) and after.methods and before.methods:
        yield Change(f"repairs ({repair_names(before)}) -> ({repair_names(after)})")
    errors = before.max_abs_error(), after.max_abs_error()
    used = max((sample.get("tolerance_used", 0) for sample in after.samples), default=0)
    # An error far inside the tolerance is rounding, however it moved.
    yield from _figure("max error", *errors, "{:.1e}".format, ERROR_GROWTH if used > 0.1 else float("inf"))
    yield from _figure("size", before.size_bytes, after.size_bytes, in_bytes, SIZE_GROWTH)
    for method, planned in before.planned_memory.items():
        yield from _figure(
            f"planned memory of {method}", planned, after.planned_memory.get(method), in_bytes, SIZE_GROWTH
        )
    for a, b in (
        (a, b) for a in before.latency for b in after.latency if (a["method"], a["dims"]) == (b["method"], b["dims"])
    ):
        if a == b:
            continue
        # Judged against eager, so that a slower machine is no regression.
        text = f"latency at {describe(a['dims'])} {a['artifact_ms']:.3g} ms -> {b['artifact_ms']:.3g} ms"
        yield Change(
            f"{text} ({a['speedup']:.2f}x -> {b['speedup']:.2f}x eager)",
            a["opt"] and a["speedup"] > LATENCY_GROWTH * b["speedup"],
        )


def _figure(
    what: str, old: float | None, new: float | None, show: Callable[[float], str], limit: float
) -> Iterator[Change]:
    if old is not None and new is not None and show(old) != show(new):
        yield Change(f"{what} {show(old)} -> {show(new)}", new > limit * old)
