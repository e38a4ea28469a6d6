"""Reading configs, and what `check` says of bad ones."""

import json
import resource
import subprocess
import sys
from dataclasses import replace

import pytest
import yaml
from conftest import ROOT
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import exportpipe
from exportpipe.config.document import walk
from exportpipe.config.loading import load_spec
from exportpipe.config.schema import config_schema

CLEAN = """\
version: 1
model:
  entrypoint: model.py:Net
dims:
  n: {min: 1, max: 20000}
inputs:
  x: {shape: [n, 3], dtype: float32}
  y: {shape: [n, 3], dtype: float16}
backends: {pt2: {}, onnx: {}}
validation: {rtol: 0.001}
"""


def meaning(path):
    return repr(replace(load_spec(path), data={}, path=None, name=""))


def test_every_fault_is_reported_at_once_with_its_line_and_a_suggestion(project):
    project.write(
        "net.yaml",
        """\
        version: 1
        model: {entrypoint: modle.py:Net}
        dims:
          length: {min: 1, max: 8, opt: 9}
          width: {min: 1, mxa: 4}
        relations: [length > 100]
        inputs:
          x: {shape: [lenght], dtype: flaot32}
          ids: {shape: [length], dtype: int64}
        backends:
          executorch: {delegate: xnpack}
          onxx: {}
        validation:
          shapes: [{length: 12}]
        """,
    )
    found = {(issue.line, issue.key): issue.message for issue in exportpipe.check(project.config)}
    expected = {
        (2, "model.entrypoint"): "did you mean `model.py`",
        (4, "dims.length.opt"): "outside 1 to 8",
        (5, "dims.width.mxa"): "did you mean `max`",
        (5, "dims.width.max"): "is required",
        (6, "relations[0]"): "no size satisfies",
        (8, "inputs.x.shape[0]"): "did you mean `length`",
        (8, "inputs.x.dtype"): "did you mean `float32`",
        (9, "inputs.ids"): "needs `range",
        (11, "backends.executorch.delegate"): "did you mean `xnnpack`",
        (12, "backends.onxx"): "did you mean `onnx`",
        (14, "validation.shapes[0]"): "outside the contract",
    }
    assert found.keys() == expected.keys()
    assert all(text in found[place] for place, text in expected.items())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"dims": {"n": {"min": 1, "max": 8}, "m": {"min": 1, "max": 2}}}, "`m` is unused"),
        ({"dims": {"n": {"min": 5, "max": 7, "multiple_of": 4}}}, "no multiple of 4"),
        ({"inputs": {"x": {"shape": ["n - 3"]}}}, "is negative, at n 1"),
        ({"inputs": {"x": {"shape": ["n / 2"]}}}, "write //"),
        ({"inputs": {"x": {"shape": ["n"], "dtype": "uint8", "range": [0, 256]}}}, "does not fit uint8"),
        ({"checks": [{"op": "item", "require": ["n > 2"]}]}, "belongs under `relations`"),
        ({"backends": {"onnx": {"quantize": "static_int8"}}}, "name them under `data`"),
        ({"backends": {"tensorrt": {"enabled_precisions": ["fp16"]}}}, "unknown key"),
        ({"backends": {"double": {"fualt": "nan"}}}, "did you mean `fault`"),
        ({"repairs": {"maxpool1d": False}}, "did you mean `max_pool1d`"),
        ({"name": "../up"}, "no slash"),
        ({"backends": {"../up": {"type": "pt2"}}}, "no slash"),
        ({"inputs": None, "methods": {"../up": {"inputs": {"x": {"shape": ["n"]}}}}}, "letters, digits"),
        ({"name": "${oc.env:HOME}"}, "under `model` and in paths only"),
        (
            {"model": {"entrypoint": "model.py:Net", "args": ["${oc.env:HOME}"]}, "name": "${model.args[0]}"},
            "paths only",
        ),
        ({"name": "${oc.select:version}"}, "a plain ${path.to.key}"),
    ],
)
def test_a_fault_of_meaning_is_named(project, keys, message):
    assert message in "\n".join(map(str, exportpipe.check(project.configure(**keys).config)))


def test_extends_merges_appends_and_deletes_with_paths_relative_to_each_file(project):
    project.write("bases/model.py", "")
    project.write("bases/_base.yaml", CLEAN + "relations: [n % 2 == 0]\nchecks: [{op: item, require: [result > 0]}]\n")
    project.write(
        "net.yaml",
        """\
        extends: bases/_base.yaml
        model: {kwargs: {pool: 4, bias: null}}
        dims: {n: {max: 64, multiple_of: "${model.kwargs.pool}"}}
        relations: [n != 8]
        inputs: {y: null}
        backends: {onnx: null, executorch: }
        """,
    )
    spec = load_spec(project.config, ["model.kwargs.pool=8", "backends.pt2.rtol=1e-2"])
    assert [point["n"] for point in spec.domain.points()] == [16, 24, 32, 40, 48, 56, 64]
    assert (list(spec.methods["forward"].inputs), list(spec.targets)) == (["x"], ["pt2", "executorch"])
    assert (spec.model.kwargs, spec.model.entrypoint.folder.name) == ({"pool": 8, "bias": None}, "bases")
    assert [target.rtol for target in spec.targets.values()] == [0.01, 0.001]
    assert len(spec.methods["forward"].checks) == 1


def test_a_fault_in_an_appended_list_is_placed_in_its_own_file(project):
    project.write("_base.yaml", CLEAN + "relations: [m > 1]\n")
    project.write("net.yaml", "extends: _base.yaml\nrelations:\n  - k > 1\n")
    places = [(issue.file.rpartition("/")[2], issue.line) for issue in exportpipe.check(project.folder)]
    assert places == [("_base.yaml", 11), ("net.yaml", 3)]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n{CLEAN}...\n".encode(),
        CLEAN.replace("0.001", "1e-3").replace("20000", "20_000").encode(),
        CLEAN.replace("{pt2: {}, onnx: {}}", "[pt2, onnx]").encode(),
        CLEAN.replace("{pt2: {}, onnx: {}}", "\n  pt2:\n  onnx:").encode(),
        CLEAN.replace("float32", "torch.float32").replace("float16", "FP16").encode(),
        CLEAN.replace("float32", "float").replace("float16", "half").encode(),
        CLEAN.replace("x: {", "x: &x {").replace("y: {shape: [n, 3],", "y: {<<: *x,").encode(),
    ],
)
def test_a_file_as_people_save_it_means_the_same(project, saved):
    project.write("café au lait/model.py", "")
    (path := project.folder / "café au lait" / "mon modèle.yml").write_bytes(saved)
    assert meaning(path) == meaning(project.write("net.yaml", CLEAN))
    assert project.cli("check", "café au lait").returncode == 0


def _bomb(opening, reference):
    levels = [f"    k{i}: {opening(i)}[{', '.join([reference(i - 1)] * 9)}]\n" for i in range(1, 12)]
    return CLEAN.replace("dims:", f"  kwargs:\n    k0: {opening(0)}[1]\n{''.join(levels)}dims:")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "dims: {}\n", "net.yaml:11: dims: duplicate key, first set on line 4"),
        (CLEAN.replace("  n:", "\tn:"), "net.yaml:5: not valid YAML: the line is indented with a tab"),
        (CLEAN.replace("  n:", "\xa0\xa0n:"), "net.yaml:5: not valid YAML: the line holds a no-break space"),
        (f"```yaml\n{CLEAN}```\n", "net.yaml:1: not valid YAML: the text is inside a Markdown fence"),
        ("", "net.yaml:1: the file is empty"),
        ("extends: net.yaml\n", "net.yaml:1: extends: a cycle"),
        (CLEAN.replace("20000", '"${model.size}"'), "net.yaml:5: dims.n.max: ${model.size} is unresolved"),
        (CLEAN.replace("20000", '"${dims.n.max}"'), "net.yaml:5: dims.n.max: the interpolation refers back"),
        (CLEAN.replace("20000", "${model.size}"), "put an interpolation in quotes"),
        (CLEAN.replace("version: 1", "version: 2\nnovel: 1"), "net.yaml:1: version: version 2 is newer"),
        (CLEAN + "name: !!python/object/apply:os.mkdir [made]\n", "net.yaml:11: name: YAML tags are not supported"),
        (CLEAN + "#" * 2_000_000, "bytes at most"),
        (CLEAN + "name: " + "[" * 100 + "]" * 100, "levels at most"),
        (CLEAN + "name: " + "[" * 100_000, "nesting"),
        (_bomb(lambda i: f"&a{i} ", lambda i: f"*a{i}"), "values at most"),
        (_bomb(lambda i: "", lambda i: f'"${{model.kwargs.k{i}}}"'), "too many values"),
        (CLEAN + f"relations: [{'n+' * 900}n > 0]\n", "characters at most"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_broken_file_gets_status_2_at_once_with_its_line_and_cause(project, text, message):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    project.config.write_text(text)
    result = project.cli("run", "net.yaml", preexec_fn=cap)
    assert (result.returncode, sorted(path.name for path in project.folder.iterdir())) == (2, ["model.py", "net.yaml"])
    assert message in result.stderr


junk = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["n", "", "${x", "${dims}", "a:b", "\0"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["min", "type", "shape", "n"]), inner),
    max_leaves=4,
)


@settings(max_examples=500, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data(), junk)
def test_no_edit_of_a_config_gives_anything_but_issues(project, data, value):
    source = data.draw(
        st.sampled_from(["audio", "inpaint", "chunk_mask", "pretrained/whisper", "pretrained/distilgpt2_cached"])
    )
    config = json.loads(json.dumps(yaml.safe_load((ROOT / "configs" / f"{source}.yaml").read_text())))
    places = dict(walk(config))
    extra = [(key,) for key in config_schema()["properties"]]
    key = data.draw(st.sampled_from([*list(places)[1:], *extra]))
    places[key[:-1]][key[-1]] = value
    project.config.write_text(yaml.safe_dump(config))
    assert all(issue.message for issue in exportpipe.check(project.config))


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.integers(0, len(CLEAN)), st.binary(max_size=4) | st.text("{}[]:,-&*!|>'\"%@\n ?$", max_size=4).map(str.encode)
)
def test_no_damage_to_a_file_gives_anything_but_issues(project, at, damage):
    project.config.write_bytes(CLEAN.encode()[:at] + damage + CLEAN.encode()[at:])
    assert all(issue.line for issue in exportpipe.check(project.config))


def test_check_and_plan_run_no_code_import_no_torch_and_show_no_environment(project):
    project.write("model.py", "open('ran', 'w')")
    project.configure(model={"entrypoint": "model.py:Net", "kwargs": {"token": "${oc.env:TOKEN}"}})
    for command in ("check", "plan"):
        result = project.cli(command, "net.yaml", env={"PYTHONPROFILEIMPORTTIME": "1", "TOKEN": "hf_secret"})
        assert result.returncode == 0
        assert " torch\n" not in result.stderr and "hf_secret" not in result.stdout + result.stderr
    assert "x: float32 [n, 3], dynamic {0: Dim('n', min=1, max=8)}" in result.stdout
    assert not (project.folder / "ran").exists()


def test_check_annotates_for_github_and_serves_editors(project):
    project.config.write_text(CLEAN + '"a\\n::warning::b%": 1\n')
    (annotation,) = project.cli("check", "net.yaml", "--format", "github").stdout.splitlines()
    assert annotation.startswith("::error file=net.yaml,line=11,title=exportpipe::a%0A::warning::b%25: unknown key")
    result = project.cli("check", "net.yaml", "--format", "json")
    assert (result.returncode, [issue["line"] for issue in json.loads(result.stdout)]) == (2, [11])


def test_two_configs_with_one_name_are_refused_before_any_work(project):
    project.write("other.yaml", project.config.read_text() + "name: net\n")
    result = project.cli("run", ".")
    assert (result.returncode, project.out.exists()) == (2, False)
    assert "the same name" in result.stderr


def test_every_key_of_the_schema_has_a_description(project):
    schema = json.loads(project.cli("schema").stdout)
    keys = [(key, value) for key, value in walk(schema) if key[-2:-1] == ("properties",)]
    assert len(keys) > 80
    assert [key for key, value in keys if "description" not in value] == []


def test_stock_check_jsonschema_takes_every_shipped_config_and_no_misspelled_one(project):
    command = [sys.executable, "-m", "check_jsonschema", "--schemafile", ROOT / "schemas" / "exportpipe.schema.json"]
    assert subprocess.run([*command, *(ROOT / "configs").rglob("*.yaml")]).returncode == 0
    assert subprocess.run([*command, project.configure(backends={"onnx": {"opsets": 20}}).config]).returncode == 1
