"""A report's figures, as inline SVG that takes its colours from the page."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple
from xml.etree import ElementTree

import pygal
from pygal.style import Style

from exportpipe.report.model import Report, TargetReport
from exportpipe.shapes.expr import describe

_TARGET_COLOURS = ("#3b82f6", "#d97706", "#8b5cf6", "#0d9488", "#db2777", "#65a30d", "#0891b2", "#a16207")
_PROVED, _TESTED, _FAILING, _NEUTRAL = "#86c9a0", "#2563eb", "#dc2626", "#8b8f98"
_MOST_DIMS_DRAWN = 6
_COLUMNS = 120
_SMALLEST_SHARE = 1e-6

type Series = tuple[str, str, list[Any], dict[str, Any]]


class Drawing(NamedTuple):
    """`legend` holds each series' name and colour."""

    svg: str
    legend: list[tuple[str, str]]


def figures(report: Report, method: str) -> Iterator[tuple[str, Drawing]]:
    samples = {name: [s for s in t.samples if s["method"] == method] for name, t in report.targets.items()}
    shapes = [s["dims"] for own in samples.values() for s in own]
    shapes += [p.dims for t in report.targets.values() for p in t.problems if p.dims and p.method == method]
    dims = [dim for dim in report.dims if any(dim in shape for shape in shapes)]
    for dim in dims[:_MOST_DIMS_DRAWN]:
        yield f"The declared range of {dim}", _range_chart(report, method, dim, samples)
    size = " \N{MULTIPLICATION SIGN} ".join(dims) or "one fixed shape"
    if any(s.get("tolerance_used") is not None for own in samples.values() for s in own):
        yield "Error against size, as a share of the tolerance", _error_chart(samples, size)
    if any(target.latency for target in report.targets.values()):
        yield "Latency against size, in milliseconds on one thread", _latency_chart(report.targets, method, size)


def _range_chart(report: Report, method: str, dim: str, samples: dict[str, list[Any]]) -> Drawing:
    low, high = report.dims[dim]["min"], report.dims[dim]["max"]
    proved, tested, failing = list[Any](), dict[Any, Any](), dict[Any, Any]()
    for row, (name, target) in enumerate(reversed(report.targets.items())):
        if target.status in ("passed", "unverified"):
            proved += [(low, row), (high, row), (None, None)]
        named: list[Any] = [
            {"dims": p.dims, "status": "failed"} for p in target.problems if p.dims and p.method == method
        ]
        for sample in (sample for sample in (*samples[name], *named) if dim in sample["dims"]):
            size = sample["dims"][dim]
            column = (size - low) * _COLUMNS // max(high - low, 1)
            marks = tested if sample["status"] == "passed" else failing
            marks.setdefault((row, column), {"value": (size, row), "label": describe(sample["dims"])})
    band = {"stroke": True, "show_dots": False, "allow_interruptions": True}
    series: list[Series] = [
        ("guards proved or settled", _PROVED, proved, band),
        ("tested", _TESTED, list(tested.values()), {}),
        ("failing", _FAILING, list(failing.values()), {"dots_size": 4.5}),
    ]
    rows = [{"value": row, "label": name} for row, name in enumerate(reversed(report.targets))]
    ticks = sorted({low + (high - low) * step // 4 for step in range(5)})
    layout = {
        "y_labels": rows,
        "x_labels": ticks,
        "xrange": (low, max(high, low + 1)),
        "range": (-0.6, len(rows) - 0.4),
    }
    return _svg(series, 70 + 26 * len(rows), 12, x_title=dim, **layout)


def _error_chart(samples: dict[str, list[Any]], size: str) -> Drawing:
    series: list[Series] = []
    for (name, own), colour in zip(samples.items(), _colours(), strict=False):
        worst: dict[int, Any] = {}
        for sample in sorted((s for s in own if "tolerance_used" in s), key=lambda s: s["tolerance_used"]):
            x, y = _log_size(sample["dims"]), math.log10(min(max(sample["tolerance_used"], _SMALLEST_SHARE), 1e6))
            worst[round(x * 25)] = {
                "value": (x, y),
                "label": f"{describe(sample['dims'])}: {sample['max_abs_error']:.2g}",
            }
        series.append((name, colour, list(worst.values()), {}))
    xs, ys = zip(*(point["value"] for _, _, points, _ in series for point in points), strict=True)
    line = {"stroke": True, "show_dots": False, "stroke_style": {"dasharray": "6, 4"}}
    series.append(("tolerance", _FAILING, [(min(xs) - 0.02, 0), (max(xs) + 0.02, 0)], line))
    return _svg(
        series, 300, x_title=size, x_labels=_size_ticks(xs), y_labels=_decades(math.log10(_SMALLEST_SHARE), max(*ys, 0))
    )


def _latency_chart(targets: dict[str, TargetReport], method: str, size: str) -> Drawing:
    def curve(target: TargetReport, key: str) -> list[Any]:
        return sorted(
            (_log_size(row["dims"]), math.log10(row[key])) for row in target.latency if row["method"] == method
        )

    timed = [(name, colour, t) for (name, t), colour in zip(targets.items(), _colours(), strict=False) if t.latency]
    series: list[Series] = [(name, colour, curve(t, "artifact_ms"), {"stroke": True}) for name, colour, t in timed]
    series.append(("eager", _NEUTRAL, curve(timed[0][2], "eager_ms"), {"stroke": True}))
    xs, ys = zip(*(point for _, _, points, _ in series for point in points), strict=True)
    return _svg(series, 300, x_title=size, x_labels=_size_ticks(xs), y_labels=_decades(min(ys), max(ys)))


def _colours() -> tuple[str, ...]:
    return _TARGET_COLOURS * 8


def _log_size(dims: dict[str, int]) -> float:
    return math.log10(max(math.prod(dims.values()), 1))


def _size_ticks(xs: tuple[float, ...]) -> list[Any]:
    sizes = {round(10 ** (min(xs) + (max(xs) - min(xs)) * step / 4)) for step in range(5)}
    return [{"value": math.log10(size), "label": f"{size:,}"} for size in sorted(sizes)]


def _decades(low: float, high: float) -> list[Any]:
    return [{"value": power, "label": f"{10.0**power:g}"} for power in range(math.floor(low), math.ceil(high) + 1)]


def _svg(series: list[Series], height: int, stroke_width: int = 2, **layout: Any) -> Drawing:
    series = [entry for entry in series if entry[2]]
    style = Style(background="transparent", plot_background="transparent", opacity=1, stroke_opacity=1)
    style.stroke_width = stroke_width
    style.colors = [colour for _, colour, _, _ in series] or [_NEUTRAL]
    chart = pygal.XY(width=900, height=height, style=style, stroke=False, dots_size=3, js=[], margin=12, **layout)
    chart.config(show_legend=False, margin_right=36, truncate_label=30, no_data_text="")
    chart.config(x_value_formatter=lambda value: f"{value:,.0f}", formatter=lambda _: "")
    for name, _, points, options in series:
        chart.add(name, points, **options)
    root = chart.render_tree()
    for parent in root.iter():
        parent[:] = [child for child in parent if child.tag not in ("script", "desc") and isinstance(child.tag, str)]
    root.attrib = {key: value for key, value in root.attrib.items() if key in ("id", "class", "viewBox")}
    return Drawing(ElementTree.tostring(root, "unicode"), [(name, colour) for name, colour, _, _ in series])
