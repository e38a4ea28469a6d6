"""A stale hit is a wrong result."""

import os
import shutil

import pytest
import torch
from conftest import Project
from safetensors.torch import save_file

import exportpipe

MODEL = """
    import os, pathlib
    import safetensors.torch
    import near

    HERE = pathlib.Path(__file__).parent

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.zeros(()))
            self.read = int((HERE / "number.txt").read_text()) + int(os.environ.get("NUMBER", 0))
            self.read += safetensors.torch.load_file(HERE / "own.safetensors")["n"].item()
            self.read += len(os.listdir(HERE / "folder")) + (HERE / "flag").exists()

        def forward(self, x):
            import late
            return x * 0 + self.weight + self.read + near.far.NUMBER + late.NUMBER
"""


@pytest.fixture
def rich(project):
    files = {
        "near.py": "import far",
        "far.py": "NUMBER = 0",
        "late.py": "NUMBER = 0",
        "number.txt": "0",
        "folder/a": "",
    }
    for name, text in files.items():
        project.write(name, text)
    save_file({"n": torch.tensor(-1.0)}, project.folder / "own.safetensors")
    save_file({"weight": torch.tensor(0.0)}, project.folder / "w.safetensors")
    return project.source(MODEL).configure(model={"entrypoint": "model.py:Net", "weights": "w.safetensors"})


def run(project, **options):
    """Whether the verdict was cached, and what the artifact returns."""
    target = project.passes(**options).targets["pt2"]
    return target.cached, exportpipe.load(project.out / "net" / "pt2.pt2")(x=torch.ones(1, 3))["output"][0, 0].item()


def stealthily(path, change):
    before = path.stat()
    change(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def test_everything_that_the_model_read_invalidates(rich, monkeypatch):
    edits = [
        lambda: stealthily(rich.folder / "far.py", lambda path: path.write_text("NUMBER = 1")),
        lambda: stealthily(rich.folder / "late.py", lambda path: path.write_text("NUMBER = 1")),
        lambda: stealthily(rich.folder / "number.txt", lambda path: path.write_text("1")),
        lambda: stealthily(rich.folder / "w.safetensors", lambda path: save_file({"weight": torch.tensor(1.0)}, path)),
        lambda: stealthily(rich.folder / "own.safetensors", lambda path: save_file({"n": torch.tensor(0.0)}, path)),
        lambda: rich.write("folder/b", ""),
        lambda: rich.write("flag", ""),
        lambda: monkeypatch.setenv("NUMBER", "1"),
    ]
    assert [run(rich), run(rich)] == [(False, 0), (True, 0)]
    for count, edit in enumerate(edits, 1):
        edit()
        assert [run(rich), run(rich)] == [(False, count), (True, count)]


@pytest.mark.parametrize(
    "read",
    [
        "torch.from_file(os.path.dirname(__file__) + os.sep + 'raw.bin', size=1, dtype=torch.uint8).item()",
        "torch.from_file(str(Path(__file__).with_name('raw').with_suffix('.bin')), size=1, dtype=torch.uint8).item()",
        "os.path.getsize(__file__[:-8] + 'RAW.BIN'.lower())",
        "torch.from_file(os.path.join(__file__[:-8], 'RAW.BIN'.lower()), size=1, dtype=torch.uint8).item()",
    ],
    ids=["named", "computed", "size", "joined"],
)
def test_a_file_that_only_native_code_reads_invalidates(project, read):
    project.forward("return x * self.read", members=f"import os; from pathlib import Path; self.read = {read}")
    for count in (1, 2):
        (project.folder / "raw.bin").write_bytes(bytes([count] * count))
        assert [run(project), run(project)] == [(False, count), (True, count)]


def test_a_torchscript_file_with_a_computed_name_invalidates(project):
    """By the names that both supported releases of torch have."""
    loaded = "torch.jit._serialization.load(__file__[:-8] + 'PART.PT'.lower())"
    project.forward("return x * self.read", members=f"self.read = {loaded}.bias.item()")
    for count in (1, 2):
        torch.nn.init.constant_((part := torch.nn.Linear(1, 1)).bias, count)
        torch.jit._script.script(part).save(project.folder / "part.pt")
        assert [run(project), run(project)] == [(False, count), (True, count)]


def test_the_config_data_and_versions_invalidate(project, monkeypatch):
    save_file({"x": torch.ones(2, 3)}, project.folder / "real.safetensors")
    project.configure(data="real.safetensors").passes()
    assert not run(project, overrides=["model.seed=1"])[0]
    save_file({"x": torch.zeros(2, 3)}, project.folder / "real.safetensors")
    assert [run(project)[0], run(project)[0]] == [False, True]
    project.write("site/novel-2.0.dist-info/METADATA", "")
    monkeypatch.syspath_prepend(project.folder / "site")
    assert [run(project)[0], run(project)[0]] == [False, True]
    monkeypatch.setattr("exportpipe.pipeline.keys._own_code", lambda: "another release")
    assert not run(project)[0]


def test_a_new_revision_of_downloaded_weights_invalidates(project):
    def publish(revision, value):
        path = project.write(f"hub/models--org--net/snapshots/{revision}/model.safetensors", "")
        save_file({"n": torch.tensor(value)}, path)
        project.write("hub/models--org--net/refs/main", revision)

    members = f"""import huggingface_hub, safetensors.torch
        hub = {{"cache_dir": "{project.folder}/hub", "local_files_only": True}}
        file = huggingface_hub.hf_hub_download("org/net", "model.safetensors", **hub)
        self.n = safetensors.torch.load_file(file)["n"].item()"""
    project.forward("return x * self.n", members=members)
    publish("a" * 40, 1.0)
    assert [run(project), run(project)] == [(False, 1), (True, 1)]
    publish("b" * 40, 2.0)
    assert run(project) == (False, 2)


def test_changing_validation_or_adding_a_target_lowers_nothing_else(project):
    project.passes()
    targets = project.passes(overrides=["validation.seed=1", "backends.other.type=pt2"]).targets
    assert [(target.cached, target.reused_build) for target in targets.values()] == [(False, True), (False, False)]
    assert [target.cached for target in project.passes(overrides=["backends.third.type=pt2"]).targets.values()] == [
        True,
        False,
    ]
    assert not project.passes(force=True).targets["pt2"].reused_build


def test_a_failure_is_never_cached(project):
    project.configure(backends={"double": {"fault": "values"}})
    assert [project.run().targets["double"].status for _ in range(2)] == ["failed", "failed"]


def test_a_damaged_or_deleted_artifact_is_restored_or_rebuilt(project):
    _, value = run(project)
    artifact = project.out / "net" / "pt2.pt2"
    artifact.write_bytes(b"damaged")
    assert run(project) == (True, value)
    for kind in ("blobs/*", "entries/*/*"):
        artifact.unlink()
        for path in (project.out / ".cache").glob(kind):
            path.write_bytes(path.read_bytes()[:-9])
        assert run(project) == (False, value)


def test_checkouts_share_a_cache_but_not_each_others_edits(rich, tmp_path_factory):
    cache, other = tmp_path_factory.mktemp("cache"), Project(tmp_path_factory.mktemp("checkout"))
    shutil.copytree(rich.folder, other.folder, dirs_exist_ok=True)
    assert [run(rich, cache_dir=cache), run(other, cache_dir=cache)] == [(False, 0), (True, 0)]
    other.write("far.py", "NUMBER = 5")
    assert [run(other, cache_dir=cache), run(rich, cache_dir=cache)] == [(False, 5), (True, 0)]


def test_an_unchanged_run_starts_no_worker_and_prune_frees_the_cache(project):
    assert project.cli("run", "net.yaml").returncode == 0
    again = project.cli("run", "net.yaml", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "cached" in again.stdout and " torch\n" not in again.stderr and "pipeline.workers" not in again.stderr
    assert "freed 0 B" in project.cli("prune").stdout
    project.cli("prune", "--max-gb", 0)
    assert [path for path in (project.out / ".cache").rglob("*") if path.is_file()] == []


def test_shards_share_out_the_configs(project):
    for name in "abc":
        project.write(f"many/{name}.yaml", "extends: ../net.yaml\n")
    shards = [exportpipe.run(project.folder / "many", project.out, shard=(index, 2)) for index in (1, 2)]
    assert [[report.name for report in shard] for shard in shards] == [["a", "c"], ["b"]]


def test_the_folder_that_torch_picks_for_its_compiler_does_not_invalidate(project, monkeypatch):
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    project.passes()
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(project.folder / "compiled"))
    assert project.passes().targets["pt2"].cached
