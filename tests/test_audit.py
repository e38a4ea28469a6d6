"""`passed` holds for the whole range, also where no sample would look."""

import math
from unittest import mock

import pytest
import torch
import yaml
from conftest import BODY_LINE, FOUR_TARGETS
from inprocess import lowered, switch_off
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import exportpipe
from exportpipe._upstream.shape_env import AuditedShapeEnv
from exportpipe.problems import ProblemError

WIDE = {"n": {"min": 0, "max": 40_000}, "m": {"min": 1, "max": 40_000}}
TWO_VECTORS = {"x": {"shape": ["n"]}, "y": {"shape": ["m"]}}
RARE = [
    ("n % 997 == 5", {"n": 5, "m": 1}),
    ("n * m == 391", {"n": 1, "m": 391}),
    ("m == 1", {"n": 0, "m": 1}),
    ("n == 0", {"n": 0, "m": 1}),
    ("n == 31337 and m == 777", {"n": 31337, "m": 777}),
    ("isinstance(n, int) and n == 4242", {"n": 4242, "m": 1}),
    ("torch.fx.experimental.symbolic_shapes.statically_known_true(n == 4242)", {"n": 4242, "m": 1}),
    ("torch.fx.experimental.symbolic_shapes.guard_or_false(n == 4242)", {"n": 4242, "m": 1}),
    ("type(n) is int and n == 4242", {"n": 4242, "m": 1}),
    ("int(math.sqrt(n)) == 150 and m == 9", {"n": 22500, "m": 9}),
]


def branching(project, condition, **keys):
    body = f"n, m = x.shape[0], y.shape[0]\nif {condition}:\n    return y * 2\nreturn y + x.numel()"
    project.forward(body, "x, y", "import torch.fx.experimental.symbolic_shapes")
    return project.configure(dims=WIDE, inputs=TWO_VECTORS, **keys)


@pytest.mark.parametrize(("condition", "shape"), RARE)
def test_a_rare_branch_is_found_and_joined(project, condition, shape):
    target = branching(project, condition).passes().targets["pt2"]
    assert ("branches", f"model.py:{BODY_LINE + 1}") in [
        (repair["name"], repair["location"]) for repair in target.repairs
    ]
    program = torch.export.load(project.out / "net" / "pt2.pt2").module()
    assert program(torch.ones(shape["n"]), torch.full([shape["m"]], 3.0))[0][0] == 6


@pytest.mark.parametrize(("condition", "shape"), RARE[:5])
def test_a_rare_branch_that_is_not_joined_fails_with_its_shape_and_line(project, condition, shape):
    problem = branching(project, condition, repairs={"branches": False}).problem()
    assert (problem.code, problem.dims, problem.location) == ("size-branch", shape, f"model.py:{BODY_LINE + 1}")


def test_a_branch_that_hides_from_the_export_is_tested_where_eager_takes_it(project):
    problem = branching(project, "not torch.compiler.is_exporting() and n == 4242").problem()
    assert (problem.code, problem.dims) == ("wrong-result", {"n": 4242, "m": 1})


def test_the_suggested_yaml_makes_the_config_pass(project):
    problem = branching(project, "n % 997 == 5", repairs={"branches": False}).problem()
    assert problem.suggestion == 'relations: ["n % 997 != 5"]'
    branching(project, "n % 997 == 5", repairs={"branches": False}, **yaml.safe_load(problem.suggestion)).passes()


def test_a_rare_branch_is_right_on_every_backend(project):
    report = branching(project, "n % 997 == 5", backends=FOUR_TARGETS).passes()
    for target in report.targets.values():
        artifact = exportpipe.load(report.folder / target.artifacts["forward"])
        results = [artifact(x=torch.ones(n), y=torch.ones(1))["output"].item() for n in (19_945, 19_946)]
        assert results == [2, 19_947]


def test_a_harmless_guard_is_dropped_from_the_saved_program(project):
    project.forward("if x.shape[0] % 1009 == 7:\n    print('lucky')\nreturn x[:100].sum(0)")
    target = project.configure(dims={"n": {"min": 1, "max": 100_000}}).passes().targets["pt2"]
    (guard,) = target.coverage["forward"]["guards"]
    assert (guard["condition"], guard["outcome"], guard["witness"]) == ("n % 1009 != 7", "harmless", {"n": 7})
    assert torch.export.load(project.out / "net" / "pt2.pt2").module()(torch.ones(2025, 3))[0][0] == 100


@pytest.mark.parametrize(
    "key",
    ["f'{n}'", *(pytest.param(k, marks=pytest.mark.slow) for k in ("str(n)", "'%s' % n", "str(x.shape)", "hash(n)"))],
)
def test_a_size_that_becomes_text_or_a_key_is_a_guard(project, key):
    project.forward(f"n = x.shape[0]\nreturn x * 2 if '4242' in str({key}) else x + 1")
    problem = project.configure(dims={"n": {"min": 1, "max": 100_000}}).problem()
    assert (problem.code, problem.location) == ("guard-undecided", f"model.py:{BODY_LINE + 1}")


@pytest.mark.parametrize(
    "test",
    [
        "n in {7, 4242}",
        "n in range(4242, 9000, 5000)",
        "{(4242, 3): True}.get(x.shape)",
        "4242 in (seen := set(), seen.add(n))[0]",
    ],
)
def test_a_size_that_is_looked_up_branches_only_at_the_keys(project, test):
    project.forward(f"n = x.shape[0]\nreturn x * 2 if {test} else x + 1")
    project.configure(dims={"n": {"min": 8, "max": 100_000}}).passes()
    run = torch.export.load(project.out / "net" / "pt2.pt2").module()
    assert [run(torch.zeros(n, 3))[0][0, 0] for n in (4241, 4242, 4243)] == [1, 0, 1]


def test_a_size_that_is_a_key_in_a_literal_is_found_again(project):
    project.forward("return x * {len(x): 2}.get(x.shape[0], 3)").passes()


def test_a_size_in_a_message_is_no_guard(project):
    project.forward("print(f'got {x.shape}')\ntorch._assert(x.ndim == 2, f'{x.shape[0]} rows')\nreturn x + 1")
    target = project.configure(dims={"n": {"min": 1, "max": 100_000}}).passes().targets["pt2"]
    assert target.coverage["forward"]["guards"] == []


def test_a_python_counter_is_refused_only_if_the_result_depends_on_it(project):
    counting = "self.calls += 1\nreturn x * {}"
    project.forward(counting.format(2), members="self.calls = 0").passes()
    problem = project.forward(counting.format("(2 if self.calls > 9999 else 1)"), members="self.calls = 0").problem()
    assert problem.code == "state" and "`calls`" in problem.message


@pytest.mark.parametrize("target", ["pt2", "portable", "onnx"])
def test_float_arithmetic_on_a_size_rounds_as_in_python(project, target):
    class Lengths(torch.nn.Module):
        def forward(self, x):
            n = x.shape[0]
            cuts = int(n * 0.29), math.ceil(n / 16000 * 100), round(n * 0.35), math.floor(min(0.07, 70 / n) * n)
            return *(x[:cut] + 1 for cut in cuts), torch.arange(0, 1, 1 / n), x * int(math.log(n, 10))

    dims, inputs = {"n": {"min": 20, "max": 5000}}, {"x": {"shape": ["n"]}}
    run = lowered(project.configure(dims=dims, inputs=inputs, backends={target: FOUR_TARGETS[target]}), Lengths())[1]
    for x in map(torch.ones, range(20, 5001, 10)):
        torch.testing.assert_close(tuple(run(x)), Lengths()(x))


def test_a_squeeze_that_turns_on_a_derived_size_is_seen(project):
    project.forward("return x[: x.shape[0] % 1000 + 1].squeeze(0)")
    problem = project.configure(dims={"n": {"min": 5, "max": 100_000}}).problem()
    assert (problem.code, problem.dims, problem.location) == ("output-changes", {"n": 1000}, f"model.py:{BODY_LINE}")


def test_a_guard_that_cannot_be_decided_fails_unless_every_shape_is_tested(project):
    project.forward("return x * 2 if torch.sym_float(x.shape[0]) ** 1.5 > 0.5 else x")
    assert project.configure(dims={"n": {"min": 1, "max": 100_000}}).problem().code == "guard-undecided"
    coverage = project.configure().passes().targets["pt2"].coverage["forward"]
    assert (coverage["proved"], coverage["tested"], coverage["shapes"]) == (False, 8, 8)


def test_a_loop_over_a_size_is_refused_past_the_limit_on_paths(project):
    problem = (
        project.forward("return sum(x[i] for i in range(x.shape[0]))")
        .configure(dims={"n": {"min": 1, "max": 99}})
        .problem()
    )
    assert (problem.code, problem.location) == ("size-branch", f"model.py:{BODY_LINE}")
    assert "more than 16 paths" in problem.message and "takes `n` as a plain number" in problem.suggestion


def test_only_the_part_that_differs_goes_under_the_cond(project):
    project.forward(
        "x = x.flip(0) if x.shape[0] == 5 else x + 1\nreturn self.layer(self.layer(x).relu()).tanh()"
    ).passes()
    graph = torch.export.load(project.out / "net" / "pt2.pt2").graph
    assert [node.name for node in graph.nodes if node.name.startswith(("cond", "linear"))] == [
        "cond",
        "linear",
        "linear_1",
    ]


@pytest.mark.parametrize(
    ("fault", "code"),
    [("none", None), ("harmless_guard", None), ("wrong_guard", "guard-undecided"), ("narrow", "range-narrowed")],
)
def test_a_backends_own_guards_are_audited(project, fault, code):
    report = project.configure(dims={"n": {"min": 1, "max": 90_000}}, backends={"double": {"fault": fault}}).run()
    assert [(problem.code, problem.dims) for problem in report.targets["double"].problems] == [
        (code, {"n": 20_481})
    ] * bool(code)


@pytest.fixture
def long_convolution(project):
    dims = {"n": {"min": 5000, "max": 300_000, "opt": 10_000}}
    project.configure(dims=dims, inputs={"input": {"shape": [1, 1, "n"]}}, backends=["executorch"])
    return lambda: lowered(project, torch.nn.Conv1d(1, 8, 251))[0]


def test_without_the_convolution_remedy_the_audit_sees_the_kernel_choice(long_convolution, monkeypatch):
    assert long_convolution().findings["forward"].assumed == []
    switch_off(monkeypatch, "exportpipe.pipeline.lowering.no_kernel_choice")
    result = long_convolution()
    assert [str(condition) for condition in result.findings["forward"].assumed] == ["n > 20480"]
    assert result.built.bounds == {"forward": [[1, 1, 300_000]]}


def test_the_cap_that_torch_would_set_is_caught_without_running_the_artifact(long_convolution, monkeypatch):
    def torch_answers_its_own_guards():
        return mock.patch.object(AuditedShapeEnv, "evaluate_expr", ShapeEnv.evaluate_expr)

    switch_off(monkeypatch, "exportpipe.pipeline.lowering.no_kernel_choice")
    monkeypatch.setattr("exportpipe.pipeline.lowering.every_guard_visible", torch_answers_its_own_guards)
    with pytest.raises(ProblemError) as caught:
        long_convolution()
    assert (caught.value.problem.code, caught.value.problem.dims) == ("range-narrowed", {"n": 20_481})
