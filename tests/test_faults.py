"""The real command, under faults: a clear error, nothing lost, nothing leaked."""

import json
import os
import random
import resource
import signal
import subprocess
import time

import psutil
import pytest
import torch
from conftest import BODY_LINE, PORTABLE

import exportpipe

SECRET = "hf_0123456789abcdef"


def report_of(project, name="net"):
    return json.loads((project.out / name / "report.json").read_text())


def problem_of(project, name="net", target="pt2"):
    return report_of(project, name)["targets"][target]["problems"][0]


def test_a_worker_that_hangs_fails_its_own_target_only(project):
    hanging = {fault: {"type": "double", "fault": fault} for fault in ("hang", "hang_lowering")}
    assert (
        project.configure(backends={"pt2": {}, **hanging}).cli("run", "net.yaml", "--timeout", 4, "-j", 3).returncode
        == 1
    )
    targets = report_of(project)["targets"]
    assert targets["pt2"]["status"] == "passed"
    assert [targets[fault]["problems"][0]["code"] for fault in hanging] == ["timeout", "timeout"]


def _marked_processes(mark):
    found = (process.info for process in psutil.process_iter(["pid", "environ", "status"]))
    return [p["pid"] for p in found if (p["environ"] or {}).get("MARK") == mark and p["status"] != "zombie"]


@pytest.mark.parametrize("kills", [3, pytest.param(21, marks=pytest.mark.slow)])
def test_a_kill_at_any_moment_leaves_no_worker_no_partial_file_and_a_usable_cache(project, tmp_path_factory, kills):
    scratch = tmp_path_factory.mktemp("scratch")
    env, generator = {"MARK": str(project.folder), "TMPDIR": str(scratch)}, random.Random(0)
    project.configure(backends={"a": {"type": "pt2"}, "b": {"type": "pt2"}})
    started = time.monotonic()
    assert project.cli("run", "net.yaml", env=env).returncode == 0
    duration = time.monotonic() - started
    for turn in range(kills):
        process = project.start("run", "net.yaml", "--force", env=env)
        # The later half of a run is where files are written.
        time.sleep(0.3 + (duration - 0.3) * generator.random() ** 0.5)
        process.send_signal([signal.SIGINT, signal.SIGTERM, signal.SIGKILL][turn % 3])
        assert "Traceback" not in process.communicate(timeout=30)[1]
        deadline = time.monotonic() + 20
        while _marked_processes(env["MARK"]) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert _marked_processes(env["MARK"]) == []
        assert report_of(project)["status"] == "passed"
        assert all(exportpipe.load(project.out / "net" / name)(x=torch.ones(2, 3)) for name in ("a.pt2", "b.pt2"))
    assert project.cli("run", "net.yaml", env=env).returncode == 0
    assert report_of(project)["targets"]["a"]["cached"]
    assert list(scratch.glob("exportpipe-*")) == [] or _marked_processes(env["MARK"])
    assert list((project.out / "net").rglob("*partial")) == []


def test_a_failed_run_leaves_the_last_good_artifact_but_does_not_claim_it(project):
    project.passes()
    good = (project.out / "net" / "pt2.pt2").read_bytes()
    project.forward("return self.layer(x.T)")
    assert project.cli("run", "net.yaml").returncode == 1
    assert (project.out / "net" / "pt2.pt2").read_bytes() == good
    assert report_of(project)["targets"]["pt2"]["artifacts"] == {}


def test_a_file_that_cannot_be_written_whole_costs_nothing(project):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    project.configure(backends={"p": PORTABLE}).passes()
    good = (project.out / "net" / "p.pte").read_bytes()
    project.forward("return self.layer(x)[:, :2]", members="self.layer = nn.Linear(3, 30_000)")
    assert project.cli("run", "net.yaml", preexec_fn=limit).returncode == 1
    assert (project.out / "net" / "p.pte").read_bytes() == good
    assert (problem_of(project, target="p")["code"], report_of(project)["targets"]["p"]["artifacts"]) == (
        "file-error",
        {},
    )


@pytest.mark.slow
def test_a_full_disk_leaves_the_last_good_artifact_and_no_report_that_claims_it(project):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace, for a small file system")
    project.write("next.py", (project.folder / "model.py").read_text().replace("(3, 3)", "(3, 3000)"))
    script = """
        mkdir build && mount -t tmpfs -o size=1m none build && "$@" && cp build/net/pt2.pt2 good
        cat /dev/zero > build/filler; cp next.py model.py; "$@"; echo "status $?"
        cmp good build/net/pt2.pt2 && echo whole; cat build/net/report.json
    """
    command = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        script,
        "sh",
        psutil.Process().cmdline()[0],
        "-m",
        "exportpipe",
        "run",
        "-q",
        "net.yaml",
    ]
    result = subprocess.run(command, cwd=project.folder, capture_output=True, text=True)
    assert "status 1\nwhole" in result.stdout and '"passed"' not in result.stdout
    assert "No space left" in result.stdout + result.stderr and "Traceback" not in result.stderr


def test_two_runs_on_one_folder_do_not_mix(project):
    runs = [project.start("run", "net.yaml", "--set", f"dims.n.max={most}") for most in (5, 6)]
    assert [run.wait() for run in runs] == [0, 0]
    contract = exportpipe.load(project.out / "net" / "pt2.pt2").contract
    assert contract.domain.dims[0].max == report_of(project)["dims"]["n"]["max"]


def test_model_code_is_blamed_at_its_own_line(project):
    bodies = {
        "raises": ("raise ValueError('no')", "eager-fails"),
        "exits": ("__import__('sys').exit(3)", "eager-fails"),
        "syntax": ("return x +* 2", "model-load"),
        "random": ("return F.dropout(x, 0.5)", "model-random"),
        "noisy": ("print('chatter'); __import__('os').chdir('/'); return x + 1", None),
    }
    for name, (body, _) in bodies.items():
        project.write(f"{name}/model.py", project.forward(body).folder.joinpath("model.py").read_text())
        project.write(f"{name}/{name}.yaml", project.config.read_text())
    result = project.cli("run", *bodies)
    assert (
        result.returncode == 1 and "chatter" not in result.stdout + result.stderr and "exportpipe/" not in result.stdout
    )
    assert report_of(project, "noisy")["status"] == "passed"
    assert "chatter" in (project.out / "noisy" / "logs" / "pt2.log").read_text()
    for name, (_, code) in list(bodies.items())[:-1]:
        assert (problem_of(project, name)["code"], problem_of(project, name)["location"]) == (
            code,
            f"model.py:{BODY_LINE}",
        )


def test_two_models_with_one_file_name_keep_their_own_code_and_neighbours(project):
    for name, factor in (("a", 2), ("b", 3)):
        project.write(f"{name}/helper.py", f"FACTOR = {factor}")
        project.write(
            f"{name}/model.py",
            project.forward("import helper\nreturn x * helper.FACTOR").folder.joinpath("model.py").read_text(),
        )
        project.write(f"{name}/{name}.yaml", project.config.read_text())
    assert project.cli("run", "a", "b").returncode == 0
    assert [exportpipe.load(project.out / name / "pt2.pt2")(x=torch.ones(1, 3))["output"][0, 0] for name in "ab"] == [
        2,
        3,
    ]


def test_weights_that_do_not_fit_list_the_keys(project):
    torch.save({"layer.weight": torch.ones(4, 3), "other": torch.ones(1)}, project.folder / "w.pt")
    assert (
        project.configure(model={"entrypoint": "model.py:Net", "weights": "w.pt"}).cli("run", "net.yaml").returncode
        == 1
    )
    expected = "missing from the file: layer.bias; not in the model: other; of another shape: layer.weight ([4, 3]"
    assert expected in problem_of(project)["message"]


@pytest.mark.parametrize("key", ["weights", "data"])
def test_weights_and_data_never_unpickle_an_object(project, key):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(project.folder / "sprung"),)

    torch.save({"x": Trap()}, project.folder / "w.pt")
    override = "model.weights=w.pt" if key == "weights" else "data=w.pt"
    assert project.problem(overrides=[override]).code in ("weights", "samples")
    assert not (project.folder / "sprung").exists()


@pytest.mark.parametrize(("most", "body"), [(10**11, "return x + 1"), (10**6, "return (x @ x.T).sum()")])
def test_a_max_that_cannot_fit_is_refused_before_it_is_allocated(project, most, body):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))

    project.forward(body).configure(dims={"n": {"min": 1, "max": most}})
    assert project.cli("run", "net.yaml", preexec_fn=cap).returncode == 1
    assert problem_of(project)["code"] == "too-large" and f"`n` goes up to {most}" in problem_of(project)["message"]


def test_twenty_dims_take_a_bounded_number_of_samples(project):
    project.forward("return sum(x.sum() for x in xs)", "xs")
    dims = {f"d{i}": {"min": 1, "max": 50} for i in range(20)}
    target = (
        project.configure(dims=dims, inputs={"xs": {"list": [{"shape": [dim]} for dim in dims]}})
        .passes()
        .targets["pt2"]
    )
    assert len({str(sample["dims"]) for sample in target.samples}) < 200 and len(target.samples) < 250


@pytest.mark.parametrize("body", ["print(self.token); return x + 1", "raise ValueError(f'bad token {self.token}')"])
def test_a_value_from_the_environment_is_written_nowhere(project, body):
    project.source(f"""
        class Net(nn.Module):
            def __init__(self, token):
                super().__init__()
                self.token = token
                assert len(token) == {len(SECRET)}

            def forward(self, x):
                {body}
    """)
    project.configure(model={"entrypoint": "model.py:Net", "kwargs": {"token": "${oc.env:TOKEN}"}})
    result = project.cli("run", "net.yaml", "-v", env={"TOKEN": SECRET})
    files = [path.read_bytes() for path in project.out.rglob("*") if path.is_file()]
    assert result.returncode == ("raise" in body) and any(b"${oc.env:TOKEN}" in content for content in files)
    assert not any(SECRET.encode() in content for content in (*files, (result.stdout + result.stderr).encode()))


def test_nothing_that_we_did_not_write_is_deleted(project):
    theirs = [
        project.write(name, "mine")
        for name in ("build/net/notes.txt", "build/net/logs/old.log", "build/.cache/blobs/mine")
    ]
    project.passes()
    project.passes(force=True)
    assert project.cli("prune", "--days", 0).returncode == 0
    assert [path.read_text() for path in theirs] == ["mine"] * 3
