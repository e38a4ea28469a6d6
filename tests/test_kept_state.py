"""State outside buffers, writes to inputs, hooks, and faults that only many calls show."""

import importlib.util

import pytest
import torch
from conftest import BODY_LINE, FOUR_TARGETS

import exportpipe

EVERY_PLACE = """
    import collections, dataclasses

    TOTAL = torch.zeros(3)

    @dataclasses.dataclass(slots=True)
    class Helper:
        levels: dict

    def make_tally():
        tally = torch.zeros(())
        def add(x):
            nonlocal tally
            tally = tally + x.mean()
            return tally
        return add

    class Net(nn.Module):
        shared = torch.ones(())

        def __init__(self):
            super().__init__()
            self.peak, self.in_place, self.pair = torch.tensor(0.5), torch.zeros(3), (torch.zeros(3), torch.ones(3))
            self.line = collections.deque([torch.zeros(3), torch.ones(3)], maxlen=2)
            self.helper, self.tally = Helper({"last": [torch.zeros(3)]}), make_tally()
            self.gain = nn.Parameter(torch.ones(3))

        def forward(self, x):
            global TOTAL
            row, delayed = x.mean(0), self.line[0]
            self.peak = torch.maximum(self.peak, x.abs().max())
            self.in_place.mul_(0.5).add_(row)
            self.pair = (self.pair[1], row)
            self.line.append(row)
            before, self.helper.levels["last"][0] = self.helper.levels["last"][0], row
            self.gain.data += 0.25
            TOTAL = TOTAL + row
            Net.shared = Net.shared * 0.5 + row[0]
            self.for_a_plot = x * 2
            kept = self.in_place, self.pair[0], delayed, before, self.gain, TOTAL
            return torch.stack(kept), torch.stack([self.peak, self.tally(x), Net.shared])
"""


def fresh_model(project):
    spec = importlib.util.spec_from_file_location("fresh", project.folder / "model.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.Net().requires_grad_(False)


def artifacts(report):
    return [exportpipe.load(report.folder / target.artifacts["forward"]) for target in report.targets.values()]


def test_state_is_carried_wherever_the_model_keeps_it(project):
    report = project.source(EVERY_PLACE).configure(backends=FOUR_TARGETS).passes()
    for artifact in artifacts(report):
        model = fresh_model(project)
        for x in (torch.randn(n, 3) * n for n in (2, 8, 1, 5, 3)):
            torch.testing.assert_close(tuple(artifact(x=x).values()), model(x), rtol=1e-4, atol=1e-4)


def test_a_copy_into_a_buffer_casts_and_broadcasts_and_may_share_its_source(project):
    project.forward(
        """
        before = self.a + self.b * 2 + self.wide.sum(0) + self.whole + self.given
        row = x.mean(0)
        self.a.copy_(row), self.b.copy_(row), self.wide.copy_(row), self.whole.copy_(row.sin() * 9), self.given.copy_(y)
        return before, row
        """,
        "x, y",
        "self.a, self.b, self.given = (torch.zeros(3) for _ in 'abc'); "
        "self.wide, self.whole = torch.ones(2, 3), torch.arange(3)",
    )
    inputs = {"x": {"shape": ["n", 3], "range": [-9, 9]}, "y": {"shape": [3]}}
    project.configure(inputs=inputs, backends=FOUR_TARGETS).passes()


def test_what_no_result_depends_on_is_not_carried(project):
    project.forward("self.last = x.mean(0)\nreturn x * 2", members="self.last = torch.zeros(3)").passes()
    assert torch.export.load(project.out / "net" / "pt2.pt2").state_dict == {}


@pytest.mark.parametrize(
    ("members", "body", "line"),
    [
        ("self.last = None", "y = x if self.last is None else x + self.last\nself.last = x.mean(0)\nreturn y", 1),
        ("self.rows = []", "self.rows.append(x.mean(0))\nreturn x + sum(self.rows)", 0),
        ("self.seen = weakref.WeakKeyDictionary()", "return x - self.seen.setdefault(self, x.mean(0))", 0),
        ("self.calls = 0", "self.calls += 1\nreturn x * (2 if self.calls % 1000 == 0 else 1)", 1),
        ("self.turns = itertools.count()", "return x * next(self.turns)", 0),
    ],
    ids=["none at first", "growing list", "weak table", "rare turn", "iterator"],
)
def test_state_that_cannot_be_carried_fails_and_names_a_line(project, members, body, line):
    problem = project.forward(body, members=f"import itertools, weakref; {members}").problem()
    assert (problem.code, problem.location) == ("state", f"model.py:{BODY_LINE + line}")


def test_hooks_run_and_a_write_to_an_input_reaches_the_caller(project):
    project.source("""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_forward_pre_hook(lambda _, args: (args[0] * 10, args[1]))
                self.register_forward_hook(lambda _, args, output: output + 1)

            def forward(self, x, cache):
                cache[0] += x.sum(0)
                return cache.sum(0)
    """)
    inputs = {"x": {"shape": ["n", 3]}, "cache": {"shape": [2, 3]}}
    report = project.configure(inputs=inputs, backends=FOUR_TARGETS).passes()
    assert report.targets["onnx"].methods["forward"]["outputs"] == ["output", "next.cache"]
    for artifact in artifacts(report):
        result = artifact(x=torch.ones(2, 3), cache=(cache := torch.ones(2, 3)))
        assert (result["output"].tolist(), cache.tolist()) == ([23] * 3, [[21] * 3, [1] * 3])


def test_a_fault_after_a_hundred_calls_is_found(project):
    members = "self.register_buffer('rows', torch.zeros(120))"
    project.forward(
        "self.rows.copy_(torch.cat([x[0, :1], self.rows[:-1]]))\nreturn self.rows[-1:].tanh()", "x", members
    )
    project.write(
        "mine.py", "import torch, exportpipe\nhalved = exportpipe.rewrite(torch.Tensor.tanh)(lambda x: x / 2)"
    )
    problem = project.configure(rewrites=["mine.py:halved"]).problem()
    assert problem.code == "wrong-result" and "call 120" in problem.message


def test_a_counter_that_goes_through_float32_fails_from_a_state_far_ahead(project):
    members = "self.register_buffer('position', torch.tensor(0))"
    project.forward("self.position += x.shape[0]\nreturn self.position.remainder(7)", members=members)
    samples = project.configure(backends=FOUR_TARGETS).passes().targets["onnx"].samples
    assert max(sample.get("ahead", 0) for sample in samples) > 2**24
    lossy = "exportpipe.rewrite(torch.Tensor.remainder)(lambda x, n: (x.float() % n).long())"
    project.write("mine.py", f"import torch, exportpipe\nlossy = {lossy}")
    problem = project.configure(rewrites=["mine.py:lossy"]).problem()
    assert problem.code == "wrong-result" and "calls" in problem.message
