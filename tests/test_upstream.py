"""Upstream's behaviour without each of our patches. When one of these fails after an upgrade, its patch can go."""

import math
import subprocess
import sys
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from conftest import PORTABLE
from inprocess import captured, lowered, switch_off
from torch import nn

from exportpipe._upstream import previous_pair
from exportpipe._upstream.names import pytree
from exportpipe.problems import ProblemError

XNNPACK = {"type": "executorch"}
LOWERING = "exportpipe.backends.executorch.lowering"


class Net(nn.Module):
    def __init__(self, function, layer=None):
        super().__init__()
        self.function, self.layer = function, layer

    def forward(self, x):
        return self.function(self.layer, x)


class Busy(nn.Module):
    """Something for most of XNNPACK's passes."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.PReLU(), nn.MaxPool2d(2)
        )
        self.wave, self.attend = nn.Conv1d(4, 8, 1), nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)

    def forward(self, x):
        x = self.wave(torch.cat([F.pad(self.stem(x), (1, 0))] * 6, 3).flatten(2))
        return self.attend(x.transpose(1, 2))


def is_right(project, model, x):
    try:
        torch.testing.assert_close(lowered(project, model)[1](x), pytree.tree_leaves(model(x)))
    except ProblemError, RuntimeError, AssertionError:
        return False
    return True


def filled(_, x):
    return torch.ones([(x[:, axis] > 0).sum().item() for axis in range(3)])


def two_branches(_, x):
    first = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
    return first + torch.cond(x.max() > 0, torch.exp, torch.neg, (x,))


@pytest.mark.parametrize(
    ("patch", "target", "model", "shape"),
    [
        (
            "exportpipe._upstream.edge.every_tensor_contiguous",
            PORTABLE,
            Net(lambda _, x: (x > 0).nonzero() + 1),
            ["n", 3],
        ),
        ("exportpipe._upstream.edge.data_sizes_keep_their_facts", PORTABLE, Net(filled), ["n", 3]),
        (f"{LOWERING}.branch_results_keep_their_memory", PORTABLE, Net(two_branches), ["n", 3]),
        (f"{LOWERING}.scans_resize_their_tensors", PORTABLE, Net(lambda m, x: m(x)[0], nn.GRU(3, 2)), ["n", "n", 3]),
        (
            "exportpipe._upstream.edge.views_alias_only_where_sizes_agree",
            PORTABLE,
            Net(lambda _, x: x.sum(0).view(x.shape[0], 3).tanh() if x.shape[0] == 1 else x[:2]),
            ["n", 3],
        ),
        (
            "exportpipe.backends.executorch.xnnpack.axis_ops_get_the_usual_layout",
            XNNPACK,
            Net(lambda m, x: m(x) @ m(x.tanh()), nn.Conv2d(3, 3, 1)),
            ["n", 3, 3, 3],
        ),
        (
            "exportpipe._upstream.onnx_export.constants_match_exactly",
            {"type": "onnx"},
            Net(lambda _, x: (x.relu() + 1e-10).log()),
            ["n", 3],
        ),
    ],
    ids=lambda value: value.rpartition(".")[2] if isinstance(value, str) else "",
)
def test_upstream_fails_without_the_patch(project, monkeypatch, patch, target, model, shape):
    project.configure(inputs={"x": {"shape": shape}}, backends={"t": target})
    x = torch.randn([4 if size == "n" else size for size in shape])
    assert is_right(project, model, x)
    switch_off(monkeypatch, patch)
    assert not is_right(project, model, x)


def test_upstream_loses_one_of_two_buffers_that_get_the_same_value(project, monkeypatch):
    def model():
        layer = nn.Module()
        layer.a, layer.b = nn.Buffer(torch.zeros(3)), nn.Buffer(torch.zeros(3))
        return Net(lambda m, x: (m.a.copy_(row := x.sum(0)), m.b.copy_(row), x * 2)[2], layer)

    assert is_right(project.configure(backends={"t": PORTABLE}), model(), torch.randn(4, 3))
    switch_off(monkeypatch, "exportpipe._upstream.programs.each_buffer_gets_its_own_value")
    with pytest.raises(Exception, match="not in the correct order"):
        lowered(project, model())


def test_a_view_of_a_data_sized_result_asks_nothing_of_its_strides(project):
    model = Net(lambda _, x: ((x > 0).nonzero() * 2.0).view(1, -1, 2).exp())
    assert is_right(project.configure(backends={"t": PORTABLE}), model, torch.randn(4, 3))


def causal_past_three(_, x):
    return F.scaled_dot_product_attention(x, x, x, is_causal=x.shape[1] > 3)


@pytest.mark.parametrize(
    ("remedy", "without", "model", "shape"),
    [
        ("AXIS_OPS", (), Net(lambda m, x: m(x).softmax(-1), nn.Conv2d(3, 4, 1)), [1, 3, "n", 5]),
        ("MISHANDLED_OPS", (), Net(lambda _, x: (x.relu(),) * 2), ["n", 3]),
        ("causal_flag_may_be_symbolic", nullcontext, Net(causal_past_three), [1, "n", 3]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_only_the_previous_pair_fails_without_its_remedy(project, monkeypatch, remedy, without, model, shape):
    project.configure(inputs={"x": {"shape": shape}}, backends={"t": XNNPACK}, optimize=False)
    x = torch.randn([4 if size == "n" else size for size in shape])
    assert is_right(project, model, x)
    monkeypatch.setattr(previous_pair, remedy, without)
    assert is_right(project, model, x) != previous_pair.IS_INSTALLED


@pytest.mark.parametrize(
    ("function", "kernel"),
    [
        (lambda _, x: x.round().sort(dim=0, descending=True, stable=True), "sort.values_stable"),
        (lambda _, x: x.median(0), "sort.values_stable"),
        (lambda _, x: x.round().argsort(0), "sort.values_stable"),
        (lambda _, x: F.avg_pool3d(x.view(-1, 1, 3, 1).expand(-1, 2, 3, 2), 2, 1, 1), "avg_pool3d.out"),
        (lambda m, x: m(x.abs().long() % 4), "_embedding_bag.out"),
    ],
)
def test_a_kernel_is_used_where_executorch_has_it(project, function, kernel):
    model, x = Net(function, nn.EmbeddingBag(4, 2, padding_idx=1)), torch.randn(7, 3)
    result, run = lowered(project.configure(backends={"t": PORTABLE}), model)
    torch.testing.assert_close(run(x), pytree.tree_leaves(model(x)))
    assert (f"aten::{kernel}" in result.built.details["kernels"]) != previous_pair.IS_INSTALLED


def test_upstream_plans_far_too_much_for_an_inferred_size(project, monkeypatch):
    """ExecuTorch 1.7 tries each size of a range, but only up to 1,024 of them."""

    def planned():
        model = Net(lambda _, x: x.reshape(-1, x.shape[0] // 8, 8).exp())
        return lowered(project, model)[0].built.planned_memory["forward"]

    project.configure(dims={"n": {"min": 8, "max": 8000, "multiple_of": 8}}, backends={"t": PORTABLE})
    assert planned() == 2 * 8000 * 3 * 4
    switch_off(monkeypatch, "exportpipe._upstream.edge.memory_planned_for_the_domain")
    assert planned() > 100 * 8000 * 3 * 4


def test_upstream_lets_the_formula_of_same_padding_grow_with_each_layer(project, monkeypatch):
    def halve_four_times(_, x):
        for _ in range(4):
            spare = max((math.ceil(x.shape[0] / 2) - 1) * 2 + 3 - x.shape[0], 0)
            x = F.pad(x, (0, 0, 0, spare)).unfold(0, 3, 2).sum(-1)
        return x

    def mentions():
        (result,) = captured(project, Net(halve_four_times))[1].program.graph.output_node().args[0]
        return str(result.meta["val"].shape[0]).count("s0")

    project.configure(dims={"n": {"min": 40, "max": 90}})
    assert mentions() == 1
    switch_off(monkeypatch, "exportpipe.capture.trace.extremes_decided")
    assert mentions() > 10


def test_upstream_stores_a_tied_weight_twice(project, monkeypatch):
    def size():
        lowered(project, Net(lambda m, x: F.linear(m(x), m.weight), nn.Embedding(1000, 64)))
        return (project.folder / "artifact.pte").stat().st_size

    project.configure(inputs={"x": {"shape": ["n"], "dtype": "int64", "range": [0, 999]}}, backends=["executorch"])
    once = size()
    switch_off(monkeypatch, f"{LOWERING}.tied_weights_stored_once")
    assert size() > 1.9 * once


# One pass splits this into nine convolutions and a concatenation, which a later pass must split too.
UPSAMPLING = Net(lambda m, x: m(x[:, :, :2]), nn.ConvTranspose2d(3, 3, 6, 3, groups=3))


@pytest.mark.parametrize(
    ("model", "optimize"), [(Busy(), True), pytest.param(Busy(), False, marks=pytest.mark.slow), (UPSAMPLING, True)]
)
def test_the_speed_patches_leave_the_bytes_the_same(project, monkeypatch, model, optimize):
    def content():
        lowered(project, model)
        return (project.folder / "artifact.pte").read_bytes()

    project.configure(inputs={"x": {"shape": [1, 3, "2 * n", 4]}}, backends=["executorch"], optimize=optimize)
    fast = content()
    switch_off(monkeypatch, f"{LOWERING}.faster_passes")
    assert content() == fast


@pytest.mark.slow
def test_the_imports_that_we_skip_leave_the_bytes_the_same(project, tmp_path):
    """A `sitecustomize` that imports them first leaves nothing to skip."""
    project.configure(backends=["executorch"]).passes()
    project.write(
        "site/sitecustomize.py",
        "import sys\nif 'exportpipe.pipeline.server' in sys.orig_argv:\n    import executorch.exir\n",
    )
    assert project.cli("run", "net.yaml", "--out", "plain", env={"PYTHONPATH": str(tmp_path / "site")}).returncode == 0
    assert (tmp_path / "plain/net/executorch.pte").read_bytes() == (project.out / "net/executorch.pte").read_bytes()


@pytest.mark.slow
def test_the_imports_that_we_skip_are_still_slow_ones_upstream():
    code = "import sys, executorch.exir; print(all(m in sys.modules for m in sys.argv[1:]))"
    skipped = ["torch._inductor.fx_passes.post_grad", "ruamel.yaml"]
    assert subprocess.run([sys.executable, "-c", code, *skipped], capture_output=True, text=True).stdout == "True\n"


def test_torchs_own_shape_environment_hides_a_branch_at_size_one():
    model = Net(lambda _, x: x * 2 if x.shape[0] == 1 else x + 0)
    program = torch.export.export(model, (torch.ones(3),), dynamic_shapes=({0: torch.export.Dim("n", min=1, max=8)},))
    assert program.module()(torch.ones(1)) != model(torch.ones(1))
