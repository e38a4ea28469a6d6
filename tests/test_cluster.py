"""`--ray`, on a real cluster. Every Ray process, the driver too, runs inside the cluster's network namespace."""

import hashlib
import json
import os
import shlex
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
import ray_cluster
import torch
from ray_cluster import ADDRESS
from safetensors.torch import save_file

import exportpipe
from exportpipe.config.loading import load_spec
from exportpipe.pipeline import shipping
from exportpipe.pipeline.mirror import Mirror
from exportpipe.pipeline.results import Options
from exportpipe.problems import ConfigError

SECRET = "hunter2-of-the-driver"
ON_GPU = {"type": "aoti", "device": "cuda", "optional": True}
# The command, which then says whether it has imported torch.
DRIVER = """
import sys
from exportpipe.cli.main import execute
status = execute(sys.argv[1:])
print("imported torch:", "torch" in sys.modules)
sys.exit(status)
"""
# Says where it runs, and stays there for as long as the test holds it.
HELD_MODEL = """
import os, pathlib, time
import torch
from neighbour import SCALE

class Net(torch.nn.Linear):
    def __init__(self, signals, token=None):
        super().__init__(3, 3, bias=False)
        print("token", token, "in", __file__)
        pathlib.Path(signals, f"{os.getpid()}.part").write_text(__file__)
        os.rename(f"{signals}/{os.getpid()}.part", f"{signals}/{os.getpid()}.pid")
        while os.access(f"{signals}/hold", os.F_OK):
            time.sleep(0.05)

    def forward(self, x):
        return super().forward(x) * SCALE
"""


def started_cluster():
    if reason := ray_cluster.obstacle():
        pytest.skip(reason)
    cluster = ray_cluster.Cluster()
    try:
        cluster.wait()
        yield cluster
    finally:
        cluster.stop()


cluster = pytest.fixture(started_cluster, scope="module", name="cluster")
own_cluster = pytest.fixture(started_cluster, name="own_cluster")


@pytest.fixture
def signals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("signals")
    (folder / "hold").touch()
    yield folder
    (folder / "hold").unlink(missing_ok=True)


def start(cluster, project, *arguments, config="net.yaml", address=ADDRESS, env=None, program=("-c", DRIVER)):
    return cluster.python(*program, "run", config, "--ray", address, *arguments, cwd=project.folder, env=env)


def finish(driver, status):
    try:
        said = driver.communicate(timeout=180)[0]
    finally:
        driver.kill()
    assert driver.returncode == status, said
    assert "Traceback" not in said
    assert "imported torch: True" not in said
    return said


def targets(project):
    return json.loads((project.out / "net" / "report.json").read_text())["targets"]


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def held_worker(cluster, signals):
    """The Ray worker whose job is building the model, and the file that the model came from."""
    marker = until(lambda: next(signals.glob("*.pid"), None))
    file = Path(marker.read_text())
    marker.unlink()
    worker = next(p for p in psutil.Process(int(marker.stem)).parents() if p.cmdline()[0].startswith("ray::"))
    assert worker in cluster.processes()
    return worker, file


def hold(project, signals, **keys):
    project.write("model.py", HELD_MODEL)
    project.write("neighbour.py", "SCALE = 2")
    return project.configure(model={"entrypoint": "model.py:Net", "args": [str(signals)], **keys})


def test_a_run_ships_files_routes_gpu_targets_survives_a_lost_worker_and_is_cached(cluster, project, signals):
    project.write("user/models/net.py", HELD_MODEL)
    project.write("user/models/neighbour.py", "SCALE = 2")
    save_file({"weight": torch.eye(3)}, project.write("user/weights/w.safetensors", ""))
    model = {"entrypoint": "../models/net.py:Net", "weights": "${oc.env:WEIGHTS}"}
    model["args"] = [str(signals), "${oc.env:TOKEN}"]
    project.configure(model=model, backends={"pt2": {}, "gpu": ON_GPU})
    project.write("user/bases/_base.yaml", project.config.read_text())
    project.write("user/configs/net.yaml", "extends: ../bases/_base.yaml")
    user = project.folder / "user"
    settings = {"config": "user/configs/net.yaml", "env": {"TOKEN": SECRET, "WEIGHTS": f"{user}/weights/w.safetensors"}}

    def scale():
        path = project.out / "net" / targets(project)["pt2"]["artifacts"]["forward"]
        assert hashlib.sha256(path.read_bytes()).hexdigest() in targets(project)["pt2"]["files"].values()
        return torch.export.load(path).module()(torch.ones(2, 3))[0].unique().tolist()

    driver = start(cluster, project, **settings)
    worker, copy = held_worker(cluster, signals)
    assert copy.is_relative_to(cluster.folder)
    # From here on, only what was shipped can be read.
    away = user.rename(project.folder / "away")
    worker.kill()
    assert held_worker(cluster, signals)[0] != worker
    (signals / "hold").unlink()
    said = finish(driver, 0)
    assert "net / pt2  waiting for a new worker" in said
    assert "imported torch: False" in said
    assert (targets(project)["pt2"]["status"], scale()) == ("passed", [2])
    assert targets(project)["gpu"]["status"] == "skipped"
    assert "compiler-of-the-gpu-node" in targets(project)["gpu"]["problems"][0]["message"]
    assert f"token ${{oc.env:TOKEN}} in {user}/models/net.py" in (project.out / "net/logs/pt2.log").read_text()
    written = [path for folder in (project.out, cluster.folder) for path in folder.rglob("*") if path.is_file()]
    assert [path for path in written if SECRET.encode() in path.read_bytes()] == []
    assert list(cluster.folder.glob("exportpipe-job-*")) == []

    away.rename(user)
    (project.out / "net" / targets(project)["pt2"]["artifacts"]["forward"]).unlink()
    finish(start(cluster, project, "--target", "pt2", **settings), 0)
    assert (targets(project)["pt2"]["cached"], scale()) == (True, [2])

    project.write("user/models/neighbour.py", "SCALE = 3")
    finish(start(cluster, project, "--target", "pt2", **settings), 0)
    assert (targets(project)["pt2"]["cached"], scale()) == (False, [3])


@pytest.mark.slow
def test_a_failure_keeps_the_last_good_artifact_and_can_be_replayed_here(cluster, project):
    project.configure(backends={"double": {}})
    finish(start(cluster, project), 0)
    artifact = project.out / "net" / targets(project)["double"]["artifacts"]["forward"]
    good = artifact.read_bytes()
    project.configure(backends={"double": {"fault": "values"}})
    finish(start(cluster, project), 1)
    failed = targets(project)["double"]
    assert (failed["artifacts"], artifact.read_bytes()) == ({}, good)
    replay = failed["problems"][0]["replay"]
    assert replay == "exportpipe run net.yaml --target double --replay build/net/failures/double.safetensors"
    assert failed["problems"][0]["code"] == "wrong-result"
    here = project.cli(*shlex.split(replay)[1:])
    assert here.returncode == 1
    assert here.stdout.splitlines()[0] in finish(start(cluster, project, *shlex.split(replay)[3:]), 1)


@pytest.mark.slow
def test_what_a_node_cannot_run_comes_back_as_unverified_with_its_versions(cluster, project):
    model = {"entrypoint": "model.py:make", "args": ["${oc.env:DOUBLE_HAS_NO_DEVICE}"]}
    project.write("model.py", (project.folder / "model.py").read_text() + "def make(_):\n    return Net()\n")
    project.configure(model=model, backends={"double": {"optional": True}})
    site = project.write(".site/torch-99.0.dist-info/METADATA", "").parent.parent
    env = {"DOUBLE_HAS_NO_DEVICE": "1", "PYTHONPATH": f"{site}{os.pathsep}{cluster.environment['PYTHONPATH']}"}
    for cached in (False, True):
        finish(start(cluster, project, env=env), 0)
        target = targets(project)["double"]
        assert (target["status"], target["cached"]) == ("unverified", cached)
        assert target["notes"][-1].startswith("Ran on a node with torch 2.")
        (artifact,) = project.out.glob("net/**/*.pt2")
        assert target["artifacts"] == {"forward": f"unverified/{artifact.name}"}
        assert artifact.parent == project.out / "net" / "unverified"


@pytest.mark.slow
def test_a_worker_that_is_always_lost_fails_its_targets(cluster, project, signals):
    driver = start(cluster, hold(project, signals))
    for _ in range(3):
        held_worker(cluster, signals)[0].kill()
    finish(driver, 1)
    assert [problem["code"] for problem in targets(project)["pt2"]["problems"]] == ["worker-crashed"]


@pytest.mark.slow
def test_an_interrupted_run_ends_its_job_and_writes_no_report(cluster, project, signals):
    driver = start(cluster, hold(project, signals), program=("-m", "exportpipe"))
    worker, copy = held_worker(cluster, signals)
    driver.terminate()
    assert finish(driver, 128 + signal.SIGTERM) == "interrupted\n"
    until(lambda: not worker.is_running())
    until(lambda: not copy.exists())
    assert list(project.out.glob("net/*")) == []


@pytest.mark.slow
def test_nothing_waits_for_a_gpu_node_that_is_gone(own_cluster, project, signals):
    driver = start(own_cluster, hold(project, signals, device="cuda"))
    held_worker(own_cluster, signals)
    own_cluster.remove_gpu_node()
    finish(driver, 1)
    assert [problem["code"] for problem in targets(project)["pt2"]["problems"]] == ["worker-crashed"]

    project.forward("return x + 1").configure(backends={"gpu": ON_GPU})
    finish(start(own_cluster, project), 0)
    assert targets(project)["gpu"]["status"] == "skipped"
    assert "compiler-of-the-cpu-node" in targets(project)["gpu"]["problems"][0]["message"]


@pytest.mark.slow
def test_a_node_with_another_version_is_refused(cluster, project):
    program = ("-c", f"import exportpipe.version; exportpipe.version.VERSION = '99.0'{DRIVER}")
    said = finish(start(cluster, project, program=program), 2)
    assert "on node 127.0.0.1, and 99.0 here; install the same version" in said


@pytest.mark.slow
@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("127.0.0.1:1", "does not answer"),
        ("127.0.0.1:2", "cannot join 127.0.0.1:2"),
        ("local", "`local` is not HOST:PORT"),
        ("auto", "`local` is not HOST:PORT"),
    ],
)
def test_an_address_without_a_cluster_is_refused(cluster, project, address, message):
    silent = f"import socket; server = socket.create_server(('127.0.0.1', 2)){DRIVER}"
    driver = start(cluster, project, address=address, env={"RAY_ADDRESS": "local"}, program=("-c", silent))
    assert message in finish(driver, 2)


def test_without_ray_the_error_says_how_to_get_it(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    with pytest.raises(ConfigError, match=r'pip install "\.\[ray\]"'):
        exportpipe.run(project.config, project.out, ray=ADDRESS)


def test_what_a_config_names_is_shipped_and_clutter_is_not(project, monkeypatch, tmp_path_factory):
    monkeypatch.chdir(project.folder)
    wanted = ["c/notes.txt", "lib/__init__.py", "lib/nets/__init__.py", "lib/nets/net.py", "lib/layers.py"]
    wanted += ["store/w.pt", "data/a.npz", "fix/rules.py", "vocab.txt"]
    clutter = ["c/.git/HEAD", "c/.env", "c/env/pyvenv.cfg", "c/__pycache__/a.pyc", "c/out/x.pt2", "c/cache/blobs/a"]
    clutter += ["c/old/net/report.json", "c/old/net/logs/a.log", "store/other.pt", "data/b.txt"]
    for name in wanted + clutter:
        project.write(name, name)
    os.symlink("../store/w.pt", "c/w.pt")
    os.symlink(".", "c/loop")
    project.config = project.folder / "c" / "net.yaml"
    model = {"entrypoint": "../lib/nets/net.py:Net", "weights": "w.pt", "args": ["vocab.txt"]}
    project.configure(model=model, data="../data/*.npz", rewrites=["../fix/rules.py:RULES"])
    spec = load_spec(project.config)
    shipment = shipping.shipment_for(spec, Options(Path("c/out"), cache_dir=Path("c/cache")))
    assert {os.path.relpath(path) for path in shipment.files} == {*wanted, "c/net.yaml"}

    mirror = Mirror(tmp_path_factory.mktemp("node"))
    mirror.fill(shipment, Path.read_bytes)
    weights = mirror.spec(spec).model.weights
    assert (weights.folder / weights.text).resolve() == mirror.path(project.folder / "store/w.pt")
    assert (weights.folder / weights.text).read_text() == "store/w.pt"


def test_too_much_to_ship_is_refused_with_the_largest_file(project, monkeypatch):
    monkeypatch.setenv(shipping.LIMIT_VARIABLE, "1")
    project.write("dump.bin", "x" * 1_500_000)
    with pytest.raises(ConfigError, match=r"more than 1 MB, with \S*dump.bin \(1.5 MB\).*EXPORTPIPE_SHIP_LIMIT_MB"):
        shipping.shipment_for(load_spec(project.config), Options(project.out))
