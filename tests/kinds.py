"""Small models for each kind of trouble, in its several spellings. `configs` writes a config for each."""

import functools
import math
from math import sqrt as root

import numpy
import torch
import torch.nn.functional as F
import yaml
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

KINDS = {}
TARGETS = {"pt2": {}, "executorch": {}, "portable": {"type": "executorch", "delegate": "portable"}, "onnx": {}}
N, HW, DHW = {"n": (4, 24)}, {"h": (4, 11), "w": (4, 11)}, {"d": (3, 6), "h": (3, 6), "w": (3, 6)}
SEQ, IMAGE, VOLUME = [2, 3, "n"], [1, 2, "h", "w"], [1, 2, "d", "h", "w"]


class Model(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.function, make = KINDS[name]["function"], KINDS[name]["layer"]
        self.layer = make() if make else None

    def forward(self, **inputs):
        return self.function(*[self.layer] * (self.layer is not None), *inputs.values())


def kind(name, function, dims, *inputs, layer=None, checks=(), relations=()):
    declared = {f"x{i}": {"shape": given} if isinstance(given, list) else given for i, given in enumerate(inputs)}
    config = {"dims": {dim: {"min": low, "max": high} for dim, (low, high) in dims.items()}, "inputs": declared}
    config |= {"checks": list(checks), "relations": list(relations)}
    KINDS[name] = {"function": function, "layer": layer, "config": config}


def ints(shape, low, high):
    return {"shape": shape, "dtype": "int64", "range": [low, high]}


def configs(folder, names=KINDS, targets=TARGETS):
    for name in names:
        model = {"entrypoint": f"{__file__}:Model", "args": [name]}
        config = {"version": 1, "model": model, **KINDS[name]["config"], "backends": targets}
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return folder


# Sizes fixed by an op.
kind(
    "max1d",
    lambda m, x: (m(x), torch.max_pool1d(x, 3, 2, 1, 1, True), F.max_pool1d(x[0], 2, dilation=2)),
    N,
    SEQ,
    layer=lambda: nn.MaxPool1d(3, 2, 1, return_indices=True, ceil_mode=True),
)
kind(
    "pooled_after_a_branch_at_one",
    lambda x: F.adaptive_max_pool2d(x * 2 if x.shape[2] == x.shape[3] == 1 else x + 1, 3),
    {"h": (1, 6), "w": (1, 6)},
    IMAGE,
)
kind("avg1d", lambda x: (F.avg_pool1d(x, 3, 2, 1, True, False), F.avg_pool1d(x, 2), F.lp_pool1d(x, 2, 2)), N, SEQ)
kind("pool2d_ceil", lambda x: (F.avg_pool2d(x, 3, 2, 1, True), F.max_pool2d(x, (2, 3), 3, 1, 1, True, True)), HW, IMAGE)
kind(
    "pool3d",
    lambda x: (
        F.max_pool3d(x, 2, ceil_mode=True),
        F.avg_pool3d(x, (2, 3, 2), 2, (0, 1, 1)),
        F.max_pool3d(x, 2, 1, return_indices=True),
    ),
    DHW,
    VOLUME,
)
kind(
    "adaptive1d",
    lambda x: (
        F.adaptive_avg_pool1d(x, 5),
        F.adaptive_max_pool1d(x, 3, True),
        F.adaptive_avg_pool1d(x, x.shape[-1] // 2),
        F.adaptive_avg_pool1d(x, 1),
    ),
    N,
    SEQ,
)
kind(
    "adaptive2d",
    lambda m, x: (m(x), F.adaptive_avg_pool2d(x, (None, 3)), F.adaptive_max_pool2d(x, 1)),
    HW,
    IMAGE,
    layer=lambda: nn.AdaptiveMaxPool2d((2, 5)),
)
kind(
    "adaptive3d",
    lambda x: (F.adaptive_avg_pool3d(x, 2), F.adaptive_max_pool3d(x, (1, 2, 4)), F.adaptive_avg_pool3d(x, 1)),
    DHW,
    VOLUME,
)
kind("global_window", lambda x: (F.avg_pool2d(x, x.shape[2:]), F.max_pool2d(x, (x.size(2), 2))), HW, IMAGE)


def pyramid(x):
    (h, w), levels = x.shape[2:], []
    for cells in (2, 3):
        window = math.ceil(h / cells), math.ceil(w / cells)
        padding = (window[0] * cells - h + 1) // 2, (window[1] * cells - w + 1) // 2
        levels.append(nn.MaxPool2d(window, padding=padding)(x).flatten(1))
    return torch.cat(levels, 1), F.avg_pool2d(x, (h // 2, 2), ceil_mode=True)


@functools.cache
def triangle(n):
    return torch.ones(n, n).tril()


POSITIONS = {}


def cached_by_size(x):
    if x.shape[1:] not in POSITIONS:
        POSITIONS[x.shape[1:]] = torch.arange(x.shape[-1]).sin()
    return x @ triangle(x.shape[-1]) + POSITIONS[x.shape[1:]]


kind("pyramid", pyramid, {"h": (12, 90), "w": (12, 90)}, IMAGE)
kind("whole_axis", lambda x: (F.max_pool1d(x, x.size(2), return_indices=True), F.lp_pool1d(x, 2, x.size(2))), N, SEQ)
kind("cached_by_size", cached_by_size, {"n": (1, 1000)}, SEQ)
kind("power_of_two", lambda x: F.pad(x, (0, 2 ** math.ceil(math.log2(x.size(2))) - x.size(2))), {"n": (1, 3000)}, SEQ)
kind("size_through_a_tensor", lambda x: x[..., : int((torch.tensor(x.shape) / 3).ceil()[-1])].repeat(1, 1, 2), N, SEQ)
kind("square_side", lambda x: x.view(int(math.sqrt(len(x))), -1).mean(0), {"s": (1, 40)}, ["s * s"])
kind(
    "resize1d",
    lambda x: (
        F.interpolate(x, scale_factor=1.7),
        F.interpolate(x, 2 * x.shape[-1] - 1, mode="linear", align_corners=True),
        F.interpolate(x, 7, mode="nearest-exact"),
        F.interpolate(x, 5, mode="area"),
    ),
    N,
    SEQ,
)
kind(
    "resize2d",
    lambda x: (
        F.interpolate(x, scale_factor=2),
        F.interpolate(x, (7, 5), mode="bilinear"),
        F.interpolate(x, scale_factor=2.0, mode="bilinear", align_corners=True),
        F.interpolate(x, (x.shape[3], x.shape[2] + 3)),
    ),
    HW,
    IMAGE,
)
kind(
    "resize_cubic",
    lambda x: (
        F.interpolate(x, scale_factor=(1.3, 0.6), mode="bicubic"),
        F.interpolate(x, (3, 9), mode="bilinear", antialias=True),
        F.interpolate(x, scale_factor=12 / x.shape[-1], mode="bilinear", recompute_scale_factor=True),
    ),
    HW,
    IMAGE,
)
kind(
    "resize_table",
    lambda m, x: x + F.interpolate(m.weight.view(1, 2, 6, 6), x.shape[2:], mode="bicubic"),
    HW,
    IMAGE,
    layer=lambda: nn.Linear(12, 6),
)
kind(
    "resize3d",
    lambda x: (F.interpolate(x, scale_factor=1.5, mode="trilinear"), F.interpolate(x, (4, 5, 2))),
    DHW,
    VOLUME,
)
kind("chunk", lambda x: [part.sum(-1) for part in x.chunk(2, -1)], N, SEQ)
kind("chunk_uneven", lambda x: torch.cat([part.flip(-1) for part in x.chunk(4, -1)], -1), {"n": (2, 40)}, SEQ)
kind("split", lambda x: (*x.split([2, x.shape[-1] - 2], -1), *x.tensor_split(3, -1)), N, SEQ)
kind("split_pieces", lambda x: torch.stack([part.mean(-1) for part in x.split(8, -1)]), N, SEQ)
kind(
    "topk",
    lambda x: (x.topk(min(6, x.shape[-1])), x.topk(x.shape[-1] // 2, largest=False)[0], x.sort(-1), x.argsort(1)),
    N,
    SEQ,
)
kind("unfold", lambda x: (x.unfold(-1, 4, 3), x.unfold(2, x.shape[2] // 2, 2).sum(-1)), N, SEQ)
kind(
    "im2col",
    lambda x: (
        F.fold(F.unfold(x, 3, padding=1, stride=2), x.shape[2:], 3, padding=1, stride=2),
        F.unfold(x, 2, stride=2),
    ),
    HW,
    IMAGE,
)
kind(
    "stft",
    lambda x: (
        (s := torch.stft(x, 16, 5, 12, torch.hann_window(12), center=False, return_complex=True)).real,
        s.imag,
        torch.view_as_real(torch.stft(x[0], 8, normalized=True, return_complex=True)),
    ),
    {"n": (16, 60)},
    [2, "n"],
)
kind(
    "python_math",
    lambda x: (
        x / math.sqrt(x.shape[-1]) + len(x[0, 0]) * float(x.size(2)) ** -0.5,
        x[..., : int(x.shape[-1] * 0.6)],
        x[..., : math.ceil(x.shape[-1] / 3)],
        x * math.log(x.shape[-1]),
    ),
    N,
    SEQ,
)
kind(
    "size_arguments",
    lambda x: (
        torch.linspace(-1, 1, x.shape[-1]) * x,
        F.one_hot(x.argmax(-1), x.shape[-1]),
        torch.eye(x.shape[-1]).flip(0).triu(1),
        x.roll(x.shape[-1] // 2, -1),
        F.layer_norm(x, x.shape[1:]),
    ),
    N,
    SEQ,
)
LARGE_HW = {"h": (8, 200), "w": (8, 200)}
kind(
    "sizes_as_numbers",
    lambda x: (
        x.reshape(int(numpy.prod(x.shape))) / root(x.shape[2:].numel()),
        torch.tensor(x.shape[2:]) * torch.Tensor([*map(float, x.shape[2:])]),
        x * torch.hann_window(x.shape[-1]) + math.gcd(x.shape[-1], 2),
    ),
    LARGE_HW,
    IMAGE,
)
kind(
    "sizes_as_targets",
    lambda m, x: (m(x[..., ::2, ::2], x.shape[2:]), F.affine_grid(torch.eye(2, 3)[None], x.shape, False)),
    LARGE_HW,
    IMAGE,
    layer=lambda: nn.ConvTranspose2d(2, 2, 3, 2, 1),
)

# Guards that mean nothing.
kind(
    "strides",
    lambda m, x: m(x[..., ::2]).transpose(1, 2).reshape(x.shape[0], -1),
    {"b": (1, 3), "n": (13, 60)},
    ["b", 1, "n"],
    layer=lambda: nn.Sequential(nn.Conv1d(1, 2, 3, 2), nn.GroupNorm(1, 2), nn.Conv1d(2, 2, 3, 2)),
)
kind("clipped", lambda x: (x[..., :10], x[..., -7:], x[..., 3:], x[..., 1:-1:3]), {"n": (1, 20)}, SEQ)
kind(
    "swin",
    lambda x: (F.pad(x, (0, p)) if (p := -x.shape[-1] % 4) else x).unflatten(-1, (-1, 4)).amax(-1),
    {"n": (1, 30)},
    SEQ,
)
kind(
    "shuffle",
    lambda x: F.pixel_shuffle(F.pixel_unshuffle(x, 2) * 2, 2),
    {"h": (1, 5), "w": (1, 5)},
    [1, 1, "2 * h", "2 * w"],
)
kind("broadcast", lambda a, b: a + b, {"n": (1, 9), "m": (1, 9)}, ["n", 2], ["m", 2], relations=["m == 1 or m == n"])
kind(
    "transformer",
    lambda m, x: m(x),
    {"b": (1, 3), "n": (1, 9)},
    ["b", "n", 8],
    layer=lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
)


def small_convnext():
    import timm

    return timm.create_model("convnext_atto", depths=(1, 1, 1, 1), dims=(4, 4, 4, 4))


# The example's width is 1 after the last stage.
kind("convnext", lambda m, x: m(x), {"h": (32, 96), "w": (32, 96)}, [1, 3, "h", "w"], layer=small_convnext)
kind("empty_axis", lambda a, b: torch.cat([a, b]).relu().sum(0), {"n": (0, 5), "m": (1, 4)}, ["n", 2], ["m", 2])


# Recurrent layers.
def packed(layer, x, lengths):
    output, state = layer(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
    return pad_packed_sequence(output, batch_first=True), state


def packed_to_full_length(layer, x, lengths):
    output, _ = layer(pack_padded_sequence(x, lengths.sort(descending=True)[0].cpu()))
    return pad_packed_sequence(output, total_length=x.size(0), padding_value=-1.0)[0]


BN = {"b": (1, 3), "n": (1, 7)}
kind(
    "lstm_deep",
    lambda m, x, h, c: m(x, (h, c)),
    BN,
    ["n", "b", 3],
    [4, "b", 2],
    [4, "b", 4],
    layer=lambda: nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2),
)
kind("gru", lambda m, x: m(x)[0][:, -1], BN, ["b", "n", 3], layer=lambda: nn.GRU(3, 4, 2, bias=False, batch_first=True))
kind(
    "rnn_unbatched",
    lambda m, x: m(x),
    {"n": (1, 9)},
    ["n", 3],
    layer=lambda: nn.RNN(3, 4, nonlinearity="relu", bidirectional=True),
)
kind("packed_lstm", packed, BN, ["b", "n", 3], ints(["b"], 1, "n"), layer=lambda: nn.LSTM(3, 4, bidirectional=True))
kind("packed_gru", packed_to_full_length, BN, ["n", "b", 3], ints(["b"], 1, "n"), layer=lambda: nn.GRU(3, 4))


# Branches.
def nested(layer, x):
    y = layer(x)
    if y.sum() > 0:
        y = y.relu() if (x > 0).all() else y.tanh()
    elif x.shape[0] > 5:
        y = y[:5] * 2
    return y.mean(0)


def early_exit(layer, x, score):
    kept = x[score > 0.5]
    if kept.shape[0] == 0:
        return x.new_zeros(1, 3)
    return layer(kept).mean(0, keepdim=True)


def by_item(x):
    assert x.abs().max() < 1e6
    peak = x.max().item()
    return x / peak if peak > 1.0 else x + 1


def by_length(x):
    if x.shape[-1] > 16:
        x = x[..., :16]
    elif x.shape[-1] < 8:
        x = x.repeat(1, 1, 2)
    return x.cumsum(-1)


def loop(x):
    total = x[..., 0]
    for step in range(1, x.shape[-1]):
        total = total * 0.5 + x[..., step]
    return total


def two_experts(layers, x):
    result, is_first = torch.zeros_like(x), x[:, 0] > 0
    for expert, chosen in zip(layers, (is_first, ~is_first), strict=True):
        if chosen.any():
            result[chosen] = expert(x[chosen])
    return result


def trimmed(x):
    loud = (x.abs() > 0.5).nonzero()[:, 0]
    return x[loud[0] : loud[-1] + 1] if len(loud) else x


LINEAR = {"layer": lambda: nn.Linear(3, 3)}
UNIT = {"shape": ["n"], "range": [0, 1]}
kind("nested", nested, {"n": (1, 9)}, ["n", 3], **LINEAR)
kind("early_exit", early_exit, {"n": (1, 9)}, ["n", 3], UNIT, **LINEAR)
kind("two_experts", two_experts, N, ["n", 3], layer=lambda: nn.ModuleList(nn.Linear(3, 3) for _ in range(2)))
kind("asks_a_tensor", lambda a, b: a if torch.equal(a, b) or 3 in a else a + b, N, ints(["n"], 0, 9), ints(["n"], 0, 8))
kind("trimmed", trimmed, N, ["n"])
kind("by_item", by_item, N, ["n"])
kind("by_length", by_length, N, SEQ)
kind("by_int", lambda x, k: x[:k] * 2 if k % 2 else x[k:], {"n": (6, 9), "k": (0, 5)}, ["n"], {"int": "k"})
kind("loop_over_rows", lambda m, x: torch.stack([m(row) for row in x]), {"n": (1, 4)}, ["n", 3], **LINEAR)
kind("short_loop", loop, {"n": (1, 6)}, SEQ)
kind("squeezed_inside", lambda m, x: m(x).squeeze().softmax(0).reshape(-1, 3), {"n": (1, 5)}, ["n", 3], **LINEAR)

# Wrong in one backend.
kind(
    "signed_sizes",
    lambda x: (
        F.pad(x, (0, -(-x.shape[-1] // 5) * 5 - x.shape[-1])),
        x + (7 - x.shape[-1]) % 3,
        (torch.arange(x.shape[-1]) - 9) % 4,
        (torch.arange(x.shape[-1]) - 9) // 4,
    ),
    N,
    SEQ,
)
kind(
    "masked_rows",
    lambda q, m: (
        F.scaled_dot_product_attention(q, q, q, m),
        F.scaled_dot_product_attention(q, q, q, is_causal=True),
        F.scaled_dot_product_attention(q, q[:, :1], q[:, :1], torch.where(m, 0.5, -torch.inf), enable_gqa=True),
    ),
    {"n": (1, 6)},
    [1, 2, "n", 4],
    {"shape": ["n", "n"], "dtype": "bool"},
)

# Kernels, delegates and data-dependent sizes.
kind(
    "pass_through",
    lambda a, b: (a, a.clone(), a.contiguous().float() + b, torch.sub(a, b, alpha=2), b[:, :]),
    N,
    SEQ,
    SEQ,
)
kind(
    "one_channel",
    lambda m, x: m(x.permute(0, 3, 1, 2).contiguous(memory_format=torch.channels_last)).mean((2, 3), True),
    {"b": (1, 2), "h": (1, 5), "w": (1, 5)},
    ["b", "h", "w", 1],
    layer=lambda: nn.Conv2d(1, 2, 3, padding=1),
)
kind(
    "non_core",
    lambda x: (
        x.logsumexp(-1),
        x.std(-1),
        x.cumprod(-1),
        x.norm(dim=1),
        F.mish(x),
        x.median(-1)[0],
        x.cummax(-1)[0],
        F.instance_norm(x),
        x.diff(),
        torch.einsum("abn,acn->abc", x, x),
        F.pad(x, (2, 1), "circular"),
    ),
    N,
    SEQ,
)
kind(
    "scatter",
    lambda x, i: (
        x.new_zeros(4, 3).index_add(0, i, x),
        torch.bincount(i, minlength=4),
        x.new_zeros(4, 3).scatter_reduce(0, i[:, None].expand(-1, 3), x, "amax"),
    ),
    N,
    ["n", 3],
    ints(["n"], 0, 3),
)
kind(
    "selections",
    lambda x: (x.masked_select(x > 0), torch.where(x > 0), x.nonzero(as_tuple=True), x[:, x[0] > 0].sum(0)),
    N,
    [2, "n"],
)
kind(
    "unique",
    lambda i: (torch.unique(i, return_inverse=True, return_counts=True), i.unique_consecutive()),
    N,
    ints(["n"], 0, 5),
)
kind(
    "factories",
    lambda s: (
        torch.zeros(s.tolist()),
        torch.ones(int(s[0]), 2).cumsum(0),
        torch.arange(s.sum()),
        s.new_full((s[1].item(),) * 2, 3),
    ),
    {},
    ints([4], 0, 3),
)
kind(
    "lengths_mask",
    lambda x, n: x[:, : n.max()] * (torch.arange(n.max().item()) < n[:, None]),
    BN,
    ["b", "n"],
    ints(["b"], 1, "n"),
    checks=[{"op": "item", "require": ["1 <= result <= n"]}],
)
kind(
    "repeats",
    lambda x, r: (torch.repeat_interleave(x, r, 1), torch.repeat_interleave(r)),
    N,
    [2, "n"],
    ints(["n"], 0, 3),
)


def assign(x, y):
    x = x.clone()
    x[x < 0] = 0
    x[:, y[0] > 0] += 1
    x[y > 1] = y[y > 1] * 2
    return x


def detect(boxes, scores, labels):
    from torchvision.ops import batched_nms

    corners = torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1)
    return batched_nms(corners, scores, labels, 0.3)[:5]


kind("long_stable_sort", lambda i: i.argsort(stable=True), {"n": (1, 5000)}, ints(["n"], 0, 9))
kind("fourier_filter", lambda x: torch.fft.irfft2(torch.fft.rfft2(x) * 1j, x.shape[2:]), HW, IMAGE)
kind(
    "searches",
    lambda x: (torch.searchsorted(x[:, 0].sort()[0], x), x.kthvalue(len(x) // 2, 0), torch.cdist(x, x + 1)),
    N,
    ["n", 3],
)
kind(
    "split_by_data",
    lambda x, s: [p.sum(0) for p in x[: s.sum()].split(s.tolist())],
    {"n": (9, 30)},
    ["n"],
    ints([3], 0, 3),
)
kind("bags", lambda m, i: m(i), N, ints([2, "n"], 0, 9), layer=lambda: nn.EmbeddingBag(10, 3))
kind("assignments", assign, N, [3, "n"], [3, "n"])
kind(
    "spectra",
    lambda x: (
        torch.fft.irfft(torch.fft.rfft(x, 8, 1, "ortho").conj() / (1 + 2j), dim=1),
        torch.fft.rfft(x, dim=1).abs(),
    ),
    N,
    SEQ,
)
kind(
    "channels_then_axis",
    lambda m, x: (m(x).softmax(-1), m(x).relu().view(1, 2, -1, 2), m(x) @ m(x).transpose(2, 3)),
    {"h": (2, 6)},
    [1, 2, "h", 4],
    layer=lambda: nn.Conv2d(2, 2, 1),
)
kind("batched_nms", detect, {"n": (1, 12)}, {"shape": ["n", 4], "range": [0, 1]}, UNIT, ints(["n"], 0, 2))
