"""Each rewrite against what it replaces, on real tensors. The tests are named for the catalog's entries."""

import itertools
import math
import re
import tempfile
from functools import partial
from pathlib import Path

import numpy
import onnx
import pytest
import torch
import torch.nn.functional as F
from conftest import PORTABLE, Project
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st
from inprocess import lowered
from rewriting import let_every_size_vary, rewritten
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import exportpipe
from exportpipe._upstream import previous_pair
from exportpipe.config.repairs import CATALOG
from exportpipe.rewrites.applying import built_in_rewrites
from exportpipe.rewrites.complex_numbers import Pair, _transform

aten = torch.ops.aten
small, side = st.integers(1, 3), st.integers(1, 12)
lowering = settings(max_examples=4, phases=[Phase.generate])


@pytest.fixture
def every_size_varies(monkeypatch):
    let_every_size_vary(monkeypatch)


def prop(*strategies):
    def decorate(test):
        test = settings(max_examples=100, suppress_health_check=list(HealthCheck))(given(*strategies)(test))
        return pytest.mark.usefixtures("every_size_varies")(test)

    return decorate


def same(name, call, backend="none", tolerance=2e-5):
    """`call` gives the same with the rewrite as without. Arguments that torch itself refuses are not tried."""
    try:
        with torch.inference_mode():
            expected = call()
    except RuntimeError, ValueError:
        assume(False)
    rules = [rule for rule in built_in_rewrites() if rule.name == name and backend in (rule.backends or {"none"})]
    actual, served = rewritten(rules, [backend], call)
    assert served
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def noise(*shape, ties=False):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))
    return values.round() if ties else values


def shapes(axes, most=9):
    return st.lists(st.integers(1, most), min_size=axes, max_size=axes)


any_rank = small.flatmap(shapes)


@prop(side, small, st.none() | small, st.integers(0, 1), small, st.booleans(), st.booleans(), st.booleans())
def test_max_pool1d(length, kernel, stride, padding, dilation, ceil, indices, batched):
    x = noise(*[2] * batched, 3, length)
    assume(length + 2 * padding > dilation * (kernel - 1) and (dilation == 1 or not padding))
    same("max_pool1d", lambda: nn.MaxPool1d(kernel, stride, padding, dilation, indices, ceil)(x))


@prop(any_rank, small, small, st.integers(0, 1), st.booleans(), st.sampled_from([None, 5]))
def test_ceil_mode(shape, kernel, stride, padding, flag, divisor):
    x, axes = noise(1, 2, *shape), len(shape)
    same(
        "ceil_mode",
        lambda: getattr(F, f"avg_pool{axes}d")(x, kernel, stride, padding, True, flag, *[divisor] * (axes > 1)),
    )
    if axes > 1:
        same("ceil_mode", lambda: getattr(F, f"max_pool{axes}d")(x, kernel, stride, padding, 1, True, flag))


@prop(any_rank, st.data(), st.booleans())
def test_adaptive_pool(shape, data, indices):
    x, counts = noise(1, 2, *shape, ties=True), data.draw(shapes(len(shape)))
    same("adaptive_pool", lambda: getattr(F, f"adaptive_avg_pool{len(shape)}d")(x, counts))
    same("adaptive_pool", lambda: getattr(F, f"adaptive_max_pool{len(shape)}d")(x, counts, indices))


@prop(small.flatmap(lambda axes: shapes(axes, 70 if axes < 3 else 9)), st.data(), st.booleans(), st.booleans())
def test_interpolate(shape, data, corners, antialias):
    axes, x = len(shape), noise(1, 2, *shape)
    mode = data.draw(
        st.sampled_from(["nearest", "nearest-exact", "area", ["linear", "bicubic", "trilinear"][axes - 1]])
    )
    options = (
        {"align_corners": corners, "antialias": antialias and axes == 2 and not corners} if mode[0] in "lbt" else {}
    )
    scale = st.fixed_dictionaries({"scale_factor": st.floats(0.3, 3), "recompute_scale_factor": st.booleans()})
    options |= data.draw(scale | st.fixed_dictionaries({"size": shapes(axes, 40)}))
    same("interpolate", lambda: F.interpolate(x, mode=mode, **options), tolerance=1e-4)


@pytest.mark.usefixtures("every_size_varies")
@pytest.mark.parametrize("corners", [False, True])
def test_linear_resampling_reads_the_right_neighbours_at_every_size(corners):
    for size, count in itertools.product((2, 3, 5, 9), range(1, 200)):
        same("interpolate", partial(F.interpolate, noise(1, 1, size), count, mode="linear", align_corners=corners))


@prop(side, side, small)
def test_size_arguments(length, size, step):
    x = noise(2, 3, length)
    same("size_arguments", lambda: F.pad(x, (step, size), value=length))
    same("size_arguments", lambda: (torch.linspace(-step, size, length), torch.arange(torch.tensor(size))))
    same("size_arguments", lambda: F.one_hot(x.argmax(-1), length))
    same("size_arguments", lambda: x.unfold(-1, size, step))
    same(
        "size_arguments",
        lambda: (torch.tensor([[length, size]] * step), x.new_tensor(size), torch.as_tensor((size, 0.5))),
    )
    same("size_arguments", lambda: (torch.logspace(-1, 1, length, step + 1), x[0].clone().fill_diagonal_(size)))
    for window in (torch.hann_window, torch.hamming_window, torch.blackman_window):
        same("size_arguments", partial(window, length, step > 1))
    for shape in ((2, 1, length, size), (2, 1, step, length, size)):
        theta = noise(2, len(shape) - 2, len(shape) - 1)
        same("size_arguments", partial(F.affine_grid, theta, shape, align_corners=step > 1))
    same("size_arguments", lambda: F.conv_transpose1d(x, noise(3, 2, 3), noise(2), step, 1, size % step, 1, 2))


@prop(small.flatmap(shapes), st.integers(1, 5), small, st.integers(0, 2), st.booleans(), st.booleans())
def test_pool_window(shape, size, step, padding, ceil, flag):
    x, axes = noise(2, 3, *shape), len(shape)
    same("pool_window", lambda: getattr(F, f"max_pool{axes}d")(x, size, step, padding, 1 + flag, ceil))
    same("pool_window", lambda: getattr(torch, f"max_pool{axes}d")(x[0], shape))
    same("pool_window", lambda: getattr(F, f"max_pool{axes}d")(x.round(), size, step, padding, 1, ceil, True))
    same("pool_window", lambda: getattr(F, f"lp_pool{axes}d")(x, 2, size, step, ceil))
    divisor = [step] * (axes > 1 and size == 2)
    same("pool_window", lambda: getattr(F, f"avg_pool{axes}d")(x, size, step, padding, ceil, flag, *divisor))


@prop(st.integers(2, 9), st.integers(1, 4), st.booleans(), st.booleans(), st.none() | st.integers(8, 60))
def test_fourier(frames, hop, centre, normalized, length):
    spectrum, window = torch.view_as_complex(noise(2, 5, frames, 2)), torch.hamming_window(8)
    same("fourier", lambda: torch.istft(spectrum, 8, hop, 8, window, centre, normalized, length=length), tolerance=1e-3)


layers = st.builds(
    lambda kind, count, bias, both, first: kind(3, 4, count, bias=bias, bidirectional=both, batch_first=first),
    st.sampled_from([nn.LSTM, nn.GRU, nn.RNN, lambda *a, **k: nn.LSTM(*a, proj_size=2, **k)]),
    st.integers(1, 2),
    *[st.booleans()] * 3,
)


@prop(layers, small, st.integers(1, 5))
def test_recurrent(layer, batch, length):
    same("recurrent", lambda: layer(noise(batch, length, 3)), "executorch")


@prop(layers, st.lists(st.integers(1, 4), min_size=1, max_size=3), st.sampled_from([None, 6]))
def test_packed_sequence(layer, lengths, total):
    def call():
        output, state = layer(pack_padded_sequence(noise(len(lengths), 5, 3), torch.tensor(lengths), True, False))
        return pad_packed_sequence(output, padding_value=7, total_length=total), state

    same("packed_sequence", call)


@prop(st.integers(1, 30), st.floats(0, 1))
def test_nms(count, threshold):
    from torchvision.ops import nms

    corner = noise(count, 2)
    boxes = torch.cat([corner, corner + noise(count, 2, 1).abs()[..., 0] + 0.5], 1)
    same("nms", lambda: nms(boxes, noise(count, ties=True), threshold))


@prop(any_rank, st.data(), st.booleans())
def test_masked_assignment(shape, data, per_hit):
    x, first = noise(*shape), data.draw(st.integers(0, len(shape) - 1))
    index = (*[slice(None)] * first, noise(*shape[first : data.draw(st.integers(first + 1, len(shape)))]) > 0)
    values = x[index] * 3 if per_hit else torch.tensor(3.0)
    same("masked_assignment", lambda: aten.index_put_(x.clone(), [*[None] * first, index[-1]], values))


@pytest.mark.parametrize(("name", "backend"), [("attention", "xnnpack"), ("masked_attention", "onnx")])
@prop(small, small, st.booleans(), st.sampled_from([None, 0.3]), st.sampled_from(["bool", "float", "causal"]))
def test_attention_and_masked_attention(name, backend, queries, keys, grouped, scale, masking):
    query, key, mask = noise(2, 4, queries, 5), noise(2, 2 if grouped else 4, keys, 5), noise(2, 1, queries, keys) > 0.3
    mask = {"bool": mask, "float": torch.where(mask, 0.7, -torch.inf), "causal": None}[masking]
    assume(mask is not None or name == "attention")
    same(
        name,
        lambda: F.scaled_dot_product_attention(
            query, key, key * 2, mask, 0, mask is None, scale=scale, enable_gqa=grouped
        ),
        backend,
    )


@prop(shapes(3, 6), shapes(3, 3), small, st.integers(0, 1), st.booleans(), st.booleans())
def test_pool3d(shape, kernel, stride, padding, ceil, flag):
    x = noise(*[2] * flag, 2, *shape, ties=True)
    if previous_pair.IS_INSTALLED:
        same("pool3d", lambda: F.avg_pool3d(x, kernel, stride, padding, ceil, flag), "executorch")
    same("pool3d", lambda: F.max_pool3d(x, kernel, stride, padding, 1, ceil, True), "executorch")


KERNEL_GAPS = [
    ("executorch", lambda x: (x.sort(dim=0, descending=True, stable=True), x.median(-1)[0], x.median(), x.cumprod(0))),
    ("executorch", lambda x: (x.cummax(-1), torch.bincount(x.abs().long().flatten(), minlength=2), x.long() % -3)),
    ("executorch", lambda x: (x.unique(True, True, True), x.unique_consecutive(True, True), x.roll(-4, 0))),
    (
        "executorch",
        lambda x: [
            x.scatter_reduce(0, x.abs().long() % len(x), -x, how, include_self=own)
            for how in ("sum", "mean", "amin")
            for own in (True, False)
        ],
    ),
    ("onnx", lambda x: (x.cummax(0), x.masked_select(x[0] > 0), x.chunk(3, -1), x.split(2), x.long() % 3)),
    ("onnx", lambda x: (torch.atan2(x, x.flip(0)), torch.atan2(x * 0, x), F.logsigmoid(x * 100))),
    ("onnx", lambda x: (x.kthvalue(len(x), 0)[0], x.repeat_interleave(2, -1), x.abs() ** 0.3)),
    ("onnx", lambda x: [torch.cdist(x[..., None, :], x.flip(0)[..., None, :], p) for p in (1, 2)]),
    ("onnx", lambda x: [torch.searchsorted(x.sort()[0], x + d, right=r) for d in (0, 0.5) for r in (True, False)]),
    ("aoti", lambda x: x.unbind(-1)),
    ("aoti", lambda x: (F.pad(x[:0], (1, 2), value=3), F.pad(x[None, ..., :0], (0, 1, 2, 0)))),
    ("onnx", lambda x: (x.signbit(), (x * 0).signbit(), x.long().signbit(), x.copysign(x.flip(0) * 0))),
    ("onnx", lambda x: tuple(x.flatten()[:9].log().tile(2100)[:2100].sort(stable=True, descending=len(x) > 2))),
    ("onnx", lambda x: tuple(x.sort(dim=0, descending=True, stable=True))),
]
if previous_pair.IS_INSTALLED:
    KERNEL_GAPS += [
        ("executorch", lambda x: F.embedding_bag(x.long().view(len(x), -1) % 4, noise(4, 2), padding_idx=1))
    ]


@prop(small.flatmap(lambda axes: shapes(axes, 5)), st.sampled_from(KERNEL_GAPS))
def test_missing_kernels(shape, gap):
    same("missing_kernels", lambda: gap[1](noise(*shape, ties=True)), gap[0])


@prop(shapes(2), shapes(2, 3), st.booleans())
def test_patches(shape, tile, batched):
    x, whole = noise(*[2] * batched, 2, *shape), [size // step * step for size, step in zip(shape, tile, strict=True)]
    same("patches", lambda: F.fold(F.unfold(x, tile, stride=tile) * 2, whole, tile, stride=tile), "executorch")


@pytest.mark.parametrize("affine", [True, False])
@given(shape=any_rank, groups=st.sampled_from([1, 2, 4]))
def test_group_norm(affine, shape, groups):
    members = [noise(4), noise(4) + 1] * affine
    same("group_norm", lambda: F.group_norm(noise(2, 4, *shape) + 3, groups, *members), "xnnpack", 1e-4)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.weight, self.bias = function, nn.Parameter(noise(4, 12)), nn.Parameter(noise(12))

    def forward(self, x):
        return self.function(self, x)


def lowers_the_same(name, function, target=PORTABLE, model=Function):
    """For a pass over the graph: it is reported, and the artifact gives eager's result at every length."""
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder)).source("").configure(inputs={"x": {"shape": ["n", 4]}}, backends={"t": target})
        result, run = lowered(project, module := model(function))
        assert name in [repair.name for repair in result.repairs]
        for x in (noise(n, 4) for n in range(1, 9)):
            torch.testing.assert_close(run(x)[0], module(x), rtol=1e-4, atol=1e-4)


XNNPACK = {"type": "executorch"}
VIEWS = [
    lambda x: x.T.T,
    lambda x: x.clone(),
    lambda x: x[None].flatten(0, 1),
    lambda x: x[:].expand(-1, 4),
    lambda x: x * x + x * x,
]


@lowering
@given(st.lists(st.sampled_from(VIEWS), min_size=1, max_size=4))
def test_views(steps):
    lowers_the_same("views", lambda m, x: nn.Sequential(*map(Step, steps))(x.clone()).tanh())


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@lowering
@given(
    st.sampled_from([lambda w: w / w.norm(dim=0), lambda w: w.sort(0)[0], lambda w: w.T.flip(0).T + torch.arange(12)])
)
def test_constant_folding(change):
    lowers_the_same("constant_folding", lambda m, x: x @ change(m.weight))


@lowering
@given(st.booleans(), st.sampled_from([4, [2, 7, 3]]))
def test_linear(biased, parts):
    def project(m, x):
        rows = x[None].view(-1, 4)
        fused = (torch.addmm(m.bias, rows, m.weight) if biased else rows.mm(m.weight)).view(1, -1, 12)
        return torch.cat([part * n for n, part in enumerate(fused.split(parts, 2))], 2)

    lowers_the_same("linear", project, XNNPACK)


GELUS = [
    lambda x: 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    lambda x: x * (1 + torch.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x))) / 2,
    lambda x: x * 0.5 * (1 + torch.erf(x / math.sqrt(2))),
]


@lowering
@given(st.sampled_from(GELUS), st.floats(0.4, 0.49))
def test_gelu(gelu, near_half):
    lowers_the_same("gelu", lambda m, x: gelu(x * 3) + near_half * x * (1 + torch.erf(x / math.sqrt(2))), XNNPACK)


@lowering
@given(st.integers(0, 2), st.booleans())
def test_idle_masks(first_seen, by_value):
    def attend(m, x):
        seen = (torch.arange(len(x)) >= first_seen)[None, None, None] & (
            (x[:, 0] > 0) if by_value else (torch.arange(len(x)) >= 0)
        )
        return F.scaled_dot_product_attention(*[x[None, None]] * 3, seen.expand(1, 1, x.shape[0], x.shape[0]))

    lowers_the_same("idle_masks", attend, XNNPACK)


@lowering
@given(st.integers(3, 20), st.integers(2, 7), st.sampled_from([PORTABLE, {"type": "onnx"}]))
def test_size_arithmetic(offset, divisor, target):
    lowers_the_same(
        "size_arithmetic", lambda m, x: x + (x.shape[0] - offset) % divisor * ((x.shape[0] - offset) // divisor), target
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.max_pool2d(x[None], 1),
        lambda x: (y := F.max_pool2d(x.view(-1, 1, 2, 2).expand(-1, 3, 2, 2), 1)) @ y,
    ],
    ids=["pool", "square"],
)
def test_delegate_limits(function):
    lowers_the_same("delegate_limits", lambda m, x: function(x), XNNPACK)


COMPLEX = [
    lambda z: (z * z.conj().flip(0) / (z + 5j)).abs(),
    lambda z: torch.view_as_real(torch.polar(z.real.abs(), z.angle()).exp() - z),
    lambda z: torch.stack([z**3, torch.cat([z[:, 1:], z.real[:, :1]], 1)]).imag,
    lambda z: torch.fft.irfft(torch.fft.rfft(z.imag, 6, norm="forward"), 5),
    lambda z: (
        torch.stft(z.real.flatten().repeat(4), 6, 2, 4, torch.hann_window(4), return_complex=True, normalized=True).imag
    ),
]


@lowering
@given(st.sampled_from(COMPLEX))
def test_complex_numbers(function):
    lowers_the_same("complex_numbers", lambda m, x: function(torch.view_as_complex(x.view(-1, 2, 2))))


@pytest.mark.parametrize("kind", ["fft", "ifft", "rfft", "irfft"])
@given(side, side, st.none() | st.integers(2, 9), st.sampled_from(["backward", "ortho", "forward"]))
def test_each_fft_on_real_pairs(kind, rows, columns, size, norm):
    x = noise(rows, columns + 1)
    x, ours = (x, x) if kind == "rfft" else (torch.complex(x, x.flip(1)), Pair(x, x.flip(1)))
    for axes, options in (("", (size, -1)), ("2", (size and [3, size], [0, 1])), ("n", (size and [size], None))):
        result = _transform(f"fft_{kind}{axes}", ours, *options, norm)
        result = torch.complex(result.re, result.im) if isinstance(result, Pair) else result
        torch.testing.assert_close(result, getattr(torch.fft, kind + axes)(x, *options, norm), rtol=1e-4, atol=1e-4)


def traces_the_same(name, function):
    lowers_the_same(name, function, {"type": "pt2"})


@lowering
@given(st.floats(0.1, 3))
def test_python_numbers(factor):
    def function(m, x):
        return x * int(len(x) * factor) + float(len(x)) / math.sqrt(len(x)) + divmod(len(x), 3)[1]

    traces_the_same("python_numbers", function)


@pytest.mark.parametrize(
    "function",
    [
        lambda n: 2 ** math.ceil(math.log2(n)),
        lambda n: 3 ** int(math.log(n, 3)),
        lambda n: math.floor(math.log(n) / math.log(10) + 1),
        lambda n: int(2 ** numpy.round(numpy.log2(n))),
        lambda n: 1 << (n - 1).bit_length(),
    ],
)
def test_a_size_from_a_logarithm_is_exact_and_needs_no_branch(project, function):
    project.configure(dims={"n": {"min": 1, "max": 1100}}, inputs={"x": {"shape": ["n"]}})
    result = lowered(project, Function(lambda m, x: x.new_ones(function(x.shape[0]))))[0]
    run = torch.export.load(project.folder / "artifact.pt2").module()
    assert {repair.name for repair in result.repairs} == {"python_numbers"}
    assert [len(run(torch.ones(n))[0]) for n in range(1, 1101)] == [*map(function, range(1, 1101))]


@lowering
@given(st.integers(2, 7), st.floats(-1, 1))
def test_branches(size, level):
    traces_the_same("branches", lambda m, x: x[:size] * 2 if x.shape[0] > size else x + 1 if x.mean() > level else -x)


@prop(side, side, st.sampled_from([0, 1e-9, 1]))
def test_tensor_questions(length, other, offset):
    a, b = noise(length, ties=True), noise(other, ties=True) + offset
    same("tensor_questions", lambda: [a.equal(b), torch.allclose(a, a + offset, atol=1e-6), offset in a, b[0] in a])


@lowering
@given(st.integers(1, 2))
def test_causal_hint(diagonal):
    def model(_):
        module = Function(lambda m, x: m.layers(x, torch.full((x.shape[0],) * 2, -torch.inf).triu(diagonal)))
        module.layers = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4), 1, enable_nested_tensor=False)
        return module

    lowers_the_same("causal_hint", None, {"type": "pt2"}, model)


@pytest.mark.parametrize("update", ["self.mean.data += x.mean(0)", "self.mean.data = self.mean.data / 2 + x.mean(0)"])
def test_data_attribute(project, update):
    project.forward(f"{update}\nreturn x - self.mean", members="self.register_buffer('mean', torch.zeros(3))").passes()
    artifact, x = exportpipe.load(project.out / "net" / "pt2.pt2"), torch.ones(2, 3)
    assert artifact(x=x)["output"].sum() == 0 > artifact(x=x)["output"].sum()


def test_seven_bit_weights(project):
    """Signed weights must not saturate. Where 7 bits are too few, they get 8 and lose their sign."""

    def build(**options):
        backends = {"onnx": {"quantize": "static_int8", **options}}
        target = (
            project.configure(inputs={"x": {"shape": ["n", 128]}}, data="real.pt", backends=backends)
            .passes()
            .targets["onnx"]
        )
        stored = map(onnx.numpy_helper.to_array, onnx.load(project.out / "net" / "onnx.onnx").graph.initializer)
        return min(sample["sqnr"] for sample in target.samples), max(stored, key=lambda array: array.size)

    torch.save([{"x": torch.randn(8, 128, generator=torch.Generator().manual_seed(0))}], project.folder / "real.pt")
    project.forward("return self.layer(x)", members="self.layer = nn.Linear(128, 256, bias=False)")
    sqnr, weights = build()
    assert weights.dtype == "int8" and abs(weights.astype(int)).max() == 64
    assert build(min_sqnr=sqnr + 0.5)[1].dtype == "uint8"


def test_every_pass_has_a_property_test():
    tested = {part for name in globals() if name.startswith("test_") for part in re.split("_and_", name[5:])}
    # The shared property covers an entry with rules; a pass over the graph needs a test here.
    assert {name for name, entry in CATALOG.items() if not entry.has_rules} <= tested
