"""One property for every registered rewrite: it gives what it replaces gives, for each dtype and at edge values.

A rewrite's calls come from torch's own catalog of operator samples, found by the name of what it replaces.
"""

import math
import re
from contextlib import suppress
from functools import cache, partial

import pytest
import torch
import torch.nn.functional as F
import torchvision
from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st
from rewriting import let_every_size_vary, rewritten
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils import _pytree as pytree

from exportpipe.rewrites.applying import built_in_rewrites
from exportpipe.rewrites.rewrite import rewrite

aten = torch.ops.aten
TOLERANCES = {torch.float64: 1e-6, torch.float32: 1e-4, torch.float16: 2e-2, torch.bfloat16: 1e-1}
DTYPES = [*TOLERANCES, torch.int64, torch.int32]
MOST_CALLS = 12
NEED_SORTED_DATA = {"searchsorted", "bucketize"}
# Eager's own kernels for these disagree with each other at NaN and infinity.
FINITE_ONLY = {"cdist", "istft", "scaled_dot_product_attention"}
# A sum with infinite terms is infinite or NaN, depending on how it is taken.
INFINITY_MAY_BE_NAN = {"group_norm"}
RULES = [rule for rule in built_in_rewrites() if rule.replaces]


def label(rule):
    return f"{rule.name}.{rule.function.__name__}-{name_of(rule.replaces[0])}"


def name_of(target):
    name = target.rpartition(".")[2] if isinstance(target, str) else target.__name__.partition(".")[0]
    return re.sub(r"^(_|native_|linalg_)|(_with_indices|_)$", "", name)


@cache
def catalog():
    # The import would leave torch's global flags frozen.
    with getattr(torch.backends, "__allow_nonbracketed_mutation")(), torch.random.fork_rng():
        from torch.testing._internal.common_methods_invocations import op_db
    return op_db


def sampled_calls(names):
    """Each as a function and its arguments, with data in float64."""
    for op in (op for op in catalog() if op.name.rpartition(".")[2] in names):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            dtype = torch.float64 if op.supports_dtype(torch.float64, "cpu") else torch.int64
            for sample in op.sample_inputs("cpu", dtype, set_seed=False):
                yield op.op, (sample.input, *sample.args), sample.kwargs


def data(*shape):
    return torch.zeros(shape, dtype=torch.float64)


def recurrent(kind, is_packed):
    layer = kind(3, 4, 2, bidirectional=True).requires_grad_(False)

    def run(x):
        packed = pack_padded_sequence(x, torch.tensor([2, 4]), enforce_sorted=False) if is_packed else x
        output, state = layer.to(x.dtype if x.is_floating_point() else None)(packed)
        return pad_packed_sequence(output) if is_packed else output, state

    return run


def without_overlaps(corners, sizes, scores):
    return torchvision.ops.nms(torch.cat([corners, corners + sizes.abs()], 1), scores, 0.1)


def written_calls():
    """For what the catalog lacks. Each is a function, with the shapes of its arguments."""
    layers = [nn.LSTM, nn.GRU, nn.RNN, partial(nn.RNN, nonlinearity="relu")]
    calls = [(recurrent(kind, is_packed), [4, 2, 3]) for kind in layers for is_packed in (False, True)]
    for axes in (1, 2, 3):
        calls += [(partial(getattr(F, f"lp_pool{axes}d"), norm_type=2, kernel_size=2), [1, 2, *[5] * axes])]
    for window in (torch.hann_window, torch.hamming_window, torch.blackman_window):
        calls += [(lambda x, window=window: window(len(x), dtype=x.dtype), [length]) for length in (1, 6)]
    calls += [(partial(torch.pow, exponent=exponent), [24]) for exponent in (0.5, -0.5, 3, 1.5)]
    calls += [
        (lambda x: torch.arange(torch.tensor(len(x)), dtype=x.dtype), [5]),
        (lambda x: (torch.tensor([len(x), 2**53 + 1]), x.new_tensor([[len(x), -3]])), [5]),
        (lambda theta: F.affine_grid(theta, (2, 1, 4, 5), align_corners=False), [2, 2, 3]),
        (lambda x: x.fill_diagonal_(7), [3, 4]),
        (lambda x: torch.istft(torch.view_as_complex(x), 8, 2, window=torch.hamming_window(8).to(x)), [5, 6, 2]),
        (without_overlaps, [12, 2], [12, 2], [12]),
        (lambda x, y: x.index_put_((x > 0,), y[x > 0]), [4, 5], [4, 5]),
        (lambda x, y: setattr(x, "data", x.data + y) or x, [6], [6]),
        (lambda x: (x[0] in x[1:], 0 in x), [6]),
        (F.logsigmoid, [24]),
        (lambda x: (x.long().sum(), x.long().sum(0, True), x[:0].long().sum(0)), [4, 6]),
        (lambda x: x.unique(True, True, True), [24]),
        (lambda x: (x[:0].mean(0), x[:0].mean()), [2, 3]),
        (lambda x: (x.clamp(min=0), x.clamp(max=1), x.clamp_min(-1), x.clamp_max(0)), [24]),
        (lambda x, y: [torch.searchsorted(x.sort()[0], y, right=right) for right in (False, True)], [2, 7], [2, 9]),
        (lambda x, y: [torch.bucketize(y, x.sort()[0], right=right) for right in (False, True)], [7], [2, 9]),
        (lambda x: F.fold(F.unfold(x, 2, stride=2), (4, 6), 2, stride=2), [1, 2, 4, 6]),
        (lambda x: aten.native_group_norm(x, None, None, 2, 4, 30, 2, 1e-5)[0], [2, 4, 30]),
    ]
    return [(function, tuple(data(*shape) for shape in shapes), {}) for function, *shapes in calls]


def outcome(function, args, kwargs):
    """None where torch refuses the call."""
    with suppress(RuntimeError, ValueError, TypeError), torch.inference_mode():
        args, kwargs = with_data((args, kwargs), torch.clone)
        return [function(*args, **kwargs)]
    return None


def is_served(rule, call):
    function, (args, kwargs) = call[0], with_data(call[1:], torch.Tensor.float)
    return outcome(function, args, kwargs) and under(rule, lambda: function(*args, **kwargs))[1]


def under(rule, call):
    """The others of its name come along, since one may make what only another can take."""
    others = [each for each in RULES if each.name == rule.name == "packed_sequence"]
    return rewritten([rule, *others], rule.backends, call)


def with_data(args, fill):
    return pytree.tree_map_only(torch.Tensor, lambda x: fill(x) if x.dtype is torch.float64 else x.clone(), args)


def calls_of(rule):
    names = {*map(name_of, rule.replaces)}
    calls = [call for call in sampled_calls(names - NEED_SORTED_DATA) if is_served(rule, call)]
    calls = calls or [call for call in written_calls() if is_served(rule, call)]
    return calls[:: math.ceil(len(calls) / MOST_CALLS) or 1]


def edge_values(dtype, is_finite):
    if not dtype.is_floating_point:
        large = [2**24 + 1, -(2**24) - 3, *[2**53 + 1, -(2**53) - 3] * (dtype is torch.int64)]
        return [[0], [0, 1, -1], [7, -7, 3], large, [*large, 3, -5]]
    others = [[math.inf], [-math.inf], [math.nan], [math.inf, -math.inf, math.nan]]
    return [[0.0], [0.0, -0.0], [1.0, -1.0, 0.5], *others * (not is_finite)]


def filled(like, dtype, edges, random):
    """Ordinary values of some magnitude, with edge values in a few places or in all."""
    generator = torch.Generator().manual_seed(random.getrandbits(32))
    level, spread = random.choice([(0, 3), (0, 1e-4), (0, 50), (200, 1)])
    plain = (level + spread * torch.randn(like.shape, generator=generator, dtype=torch.float64)).to(dtype)
    chosen = torch.tensor(edges, dtype=dtype)[torch.randint(len(edges), like.shape, generator=generator)]
    return torch.where(torch.rand(like.shape, generator=generator) < random.choice([0.03, 0.2, 0.2, 1]), chosen, plain)


def assert_same(actual, expected, exact, dtype):
    """`exact` is the result in float64, which shows how much of eager's own is rounding."""
    sides = ([*map(torch.as_tensor, pytree.tree_leaves(side))] for side in (actual, expected, exact))
    for ours, theirs, wide in zip(*sides, strict=True):
        rtol = atol = 0
        if theirs.is_floating_point() and theirs.numel():
            rtol = max(TOLERANCES[theirs.dtype], TOLERANCES.get(dtype, 0))
            wide = wide if wide.shape == theirs.shape else theirs
            # Where only eager's narrow dtype overflows on the way, the exact result is right too.
            theirs = torch.where(theirs.isinf() & wide.isfinite() & ours.isfinite(), wide.to(theirs.dtype), theirs)
            rounding = theirs - wide
            atol = sum(k * float(x.nan_to_num(0, 0, 0).abs().max()) for k, x in ((rtol, theirs), (4, rounding)))
        torch.testing.assert_close(ours, theirs, rtol=rtol, atol=atol, equal_nan=True)


def compare(rule, function, args, kwargs, dtype):
    if not (expected := outcome(function, args, kwargs)):
        return
    wide = pytree.tree_map_only(torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, (args, kwargs))
    exact = (outcome(function, *wide) or expected)[0]
    actual, expected, name = under(rule, lambda: function(*args, **kwargs))[0], expected[0], name_of(rule.replaces[0])
    if isinstance(expected, tuple) and ("max_pool" in name or name == "kthvalue"):
        # Nothing says which of several NaNs, or which of equal k-th values, is pointed at.
        is_open = expected[0].isnan() | (name == "kthvalue")
        actual, expected = ((values, places.masked_fill(is_open, 0)) for values, places in (actual, expected))
    if name == "sort" and not kwargs.get("stable") and args[0].numel() > 1000:
        # Unasked, eager keeps equal elements in order only in short tensors.
        actual, expected, exact = actual[0], expected[0], exact[0]
    if name in INFINITY_MAY_BE_NAN:
        actual, expected = (x.where(x.isfinite(), math.nan) for x in (actual, expected))
    assert_same(actual, expected, exact, dtype)


def check(rule):
    calls, name = calls_of(rule), name_of(rule.replaces[0])
    assert calls, "no call reaches this rewrite: add one to `written_calls`"

    @settings(max_examples=3, phases=[Phase.generate])
    @given(st.randoms(use_true_random=True))
    def gives_the_same(random):
        for dtype in DTYPES:
            # In half precision, eager rounds small weights to 0, which makes NaN of an infinite neighbour.
            is_finite = name in FINITE_ONLY or (name == "interpolate" and dtype.itemsize == 2)
            for edges in edge_values(dtype, is_finite):
                function, *arguments = random.choice(calls)
                fill = partial(filled, dtype=dtype, edges=edges, random=random)
                note(f"{function} in {dtype} with {edges}")
                compare(rule, function, *with_data(arguments, fill), dtype)

    gives_the_same()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("rule", RULES, ids=label)
def test_a_rewrite_gives_what_it_replaces_gives(rule, monkeypatch):
    if not rule.optimization:
        let_every_size_vary(monkeypatch)
    # These serve only where the data decides a size.
    monkeypatch.setattr("exportpipe.rewrites.missing_kernels.inductor.free_unbacked_symbols", bool)
    # oneDNN pads its weights with zeros on some processors, which makes NaN of an infinite input.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    check(rule)


@pytest.mark.parametrize(
    ("op", "mistake"),
    [
        (aten.remainder.Tensor, lambda x, y: (x.float() % y.float()).to(torch.result_type(x, y))),
        (aten.median.default, lambda x: x.nanmedian()),
        (aten.cumsum.default, lambda x, dim, **_: x.nan_to_num().cumsum(dim)),
    ],
)
def test_a_new_rewrite_that_is_wrong_only_at_edge_values_is_caught(op, mistake):
    with pytest.raises(AssertionError, match=r"not (close|equal)"):
        check(rewrite(op)(mistake))
