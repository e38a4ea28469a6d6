"""The page, the review formats, `diff` and the terminal."""

import json
import os
import pty
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from conftest import PORTABLE, Project
from markdown_it import MarkdownIt

import exportpipe

HOSTILE = "<script>alert(1)</script> ``` [a](b) | & \x1b[2J \x00"


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A passing config with latency, and a failing one whose names and error are markup."""
    project = Project(tmp_path_factory.mktemp("reports"))
    project.forward(f"if len(x) == 3:\n    raise ValueError({HOSTILE!r})\nreturn x + 1")
    project.configure(name="<img src=x>&bad", backends={"<b>|*a*": {"type": "pt2"}})
    project.write("bad.yaml", project.config.read_text())
    project.configure(dims={"n": {"min": 4, "max": 8}}, backends={"pt2": {}, "portable": PORTABLE})
    return project, *exportpipe.run([project.config, project.folder / "bad.yaml"], project.out, bench=True)


def test_the_page_is_self_contained_and_puts_the_verdict_first(built):
    _, good, _ = built
    page = Tags((good.folder / "report.html").read_text())
    assert next(attributes for tag, attributes in page.tags if tag == "table") == {"id": "verdict"}
    assert sum(tag == "svg" for tag, _ in page.tags) == 3
    assert not any(tag in ("script", "link", "img") or {"src", "href"} & {*attributes} for tag, attributes in page.tags)
    assert all(text in page.text for text in ("all 5 shapes tested", "Latency", good.command, "planned memory"))


def test_the_page_renders_in_light_and_dark(built, tmp_path):
    from PIL import Image

    if not (browser := shutil.which("chromium")):
        pytest.skip("needs chromium")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += [f"--user-data-dir={tmp_path}/profile", "--window-size=1000,900", *["--no-sandbox"] * (os.geteuid() == 0)]
    for scheme, report, background, verdict in (
        (1, built[1], (255, 255, 255), (21, 115, 58)),
        (0, built[2], (20, 23, 28), (255, 123, 114)),
    ):
        command = [
            browser,
            *flags,
            f"--blink-settings=preferredColorScheme={scheme}",
            f"--screenshot={tmp_path}/page.png",
        ]
        subprocess.run(
            [*command, (report.folder / "report.html").as_uri()], check=True, capture_output=True, timeout=120
        )
        colours = [colour for _, colour in sorted(Image.open(tmp_path / "page.png").convert("RGB").getcolors(1 << 24))]
        assert colours[-1] == background and verdict in colours


def test_names_and_error_text_stay_text_in_every_format(built):
    project, _, bad = built
    rendered = MarkdownIt("commonmark").enable("table").render((bad.folder / "report.md").read_text())
    for page in map(
        Tags, (rendered, (bad.folder / "report.html").read_text(), (project.out / "index.html").read_text())
    ):
        assert not {"script", "img", "b", "em"} & {tag for tag, _ in page.tags}
        assert "<img src=x>&bad" in page.text and "<b>|*a*" in page.text
    case = ElementTree.parse(bad.folder / "junit.xml").find("testsuite/testcase")
    assert case.get("name") == "<b>|*a*" and "<script>alert(1)</script>" in case.find("failure").get("message")


def test_the_index_links_each_report(built):
    links = [
        attributes["href"] for tag, attributes in Tags((built[0].out / "index.html").read_text()).tags if tag == "a"
    ]
    assert links == ["./%3Cimg%20src%3Dx%3E%26bad/report.html", "./net/report.html"]


@pytest.mark.parametrize(
    ("edit", "status", "line"),
    [
        (lambda r: None, 0, "no change"),
        (lambda r: r["dims"]["n"].update(max=9), 0, "changed     dim n: 4 to 8 -> 4 to 9"),
        (lambda r: r["dims"]["n"].update(max=7), 1, "REGRESSION  range narrowed: n 8 is no longer legal"),
        (lambda r: r["dims"]["n"].update(multiple_of=2), 1, "range narrowed: n 5"),
        (lambda r: r["relations"].append("n != 6"), 1, "range narrowed: n 6"),
        (lambda r: r["relations"].append("n != 66"), 0, "relation n != 66: added"),
        (lambda r: r["targets"]["pt2"].update(status="failed"), 1, "pt2: passed -> failed"),
        (lambda r: r["targets"].pop("pt2"), 1, "pt2: removed"),
        (lambda r: r["targets"]["pt2"].update(size_bytes=10**6), 1, "-> 1 MB"),
        (lambda r: r["targets"]["portable"]["planned_memory"].update(forward=10**6), 1, "planned memory of forward"),
        (lambda r: r["targets"]["pt2"]["samples"][0].update(max_abs_error=1e-4, tolerance_used=0.5), 1, "max error"),
        (lambda r: r["targets"]["pt2"]["latency"][0].update(speedup=1e-9), 1, "REGRESSION  pt2: latency at n 5"),
        (
            lambda r: r["targets"]["pt2"]["methods"]["forward"]["inputs"][0].update(name="y"),
            1,
            "argument order (x) -> (y)",
        ),
    ],
)
def test_diff_shows_a_change_and_exits_1_on_a_regression(built, edit, status, line):
    project, good, _ = built
    edit(data := json.loads((good.folder / "report.json").read_text()))
    result = project.cli("diff", good.folder, project.write("new.json", json.dumps(data)))
    assert result.returncode == status and line in result.stdout


def test_a_pipe_gets_plain_lines_and_a_terminal_gets_colour_unless_told_not_to(project):
    def on_a_terminal(**env):
        leader, follower = pty.openpty()
        command = [sys.executable, "-m", "exportpipe", "run", "net.yaml"]
        subprocess.run(
            command, cwd=project.folder, env={**os.environ, "TERM": "xterm", "NO_COLOR": "", **env}, stdout=follower
        )
        return os.read(leader, 1 << 16).decode()

    piped = project.cli("run", "net.yaml")
    assert re.fullmatch(
        r"net / pt2  passed  all 8 shapes tested; exact; [\d.]+ kB\n1 passed in .*report.html\n", piped.stdout
    )
    assert piped.stderr == "net / pt2  lowering\n"
    assert project.cli("run", "net.yaml", "--quiet").stdout == ""
    assert "outside the contract: n 9, above max: refuses" in project.cli("run", "net.yaml", "--verbose").stdout
    assert "32mpassed" in on_a_terminal() and "32m" not in on_a_terminal(NO_COLOR="1")


def test_help_version_completion_and_bad_calls(project):
    assert project.cli("--version").stdout == f"exportpipe {exportpipe.__version__}\n"
    assert "exit status" in project.cli("--help").stdout
    script = project.cli("completion", "bash").stdout
    assert "--cache-dir" in script and subprocess.run(["bash", "-n"], input=script, text=True).returncode == 0
    calls = (
        ["run", "none.yaml"],
        ["run", "net.yaml", "--target", "pt"],
        ["run", "net.yaml", "--shard", "3/2"],
        ["diff", "a", "b"],
    )
    assert [project.cli(*call).returncode for call in calls] == [2] * 4
