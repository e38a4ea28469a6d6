"""Judges an artifact's outputs against eager's."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from exportpipe.validate.row_order import in_order_of
from exportpipe.validate.samples import Fault, Outcome, Tolerance

type Outputs = Mapping[str, torch.Tensor]

# For each dtype that a result is computed in: rtol, and atol as a share of the output's scale.
_DEFAULTS = {"float64": (1e-6, 1e-7), "float32": (1e-3, 1e-4), "float16": (1e-2, 1e-2), "bfloat16": (5e-2, 5e-2)}
_MASK_VALUES_FROM, _MOST_MASK_VALUES = 1e3, 4
_CHUNK = 1 << 18


def scale_of(tensor: torch.Tensor) -> float:
    """The largest finite magnitude, leaving out mask values such as -1e9 that stand far above the rest."""
    if not tensor.numel() or not is_inexact(tensor):
        return 0.0
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    low, high = tensor.aminmax()
    if (largest := max(-float(low), float(high))) < _MASK_VALUES_FROM:
        return largest
    magnitudes = tensor.abs()[tensor.isfinite()].double()
    if not magnitudes.numel():
        return 0.0
    exponents = magnitudes.clamp(min=1).log2().floor().long().bincount().nonzero().flatten().tolist()
    for below, above in itertools.pairwise(exponents):
        if above - below >= 7 and 2 ** (above + 1) > _MASK_VALUES_FROM:
            rest = float(magnitudes[magnitudes < 2.0**above].max())
            # Many values of both signs beside exact zeros, as in a spectrum's imaginary part, are the signal.
            if rest or not low < 0 < high or len(magnitudes.unique()) <= _MOST_MASK_VALUES + 1:
                return max(rest, 1.0)
    return float(magnitudes.max())


def compare_outputs(
    actual: Outputs,
    expected: Outputs,
    tolerance: Tolerance,
    usual_scales: Sequence[float],
    padding_masks: Sequence[torch.Tensor] = (),
) -> Outcome:
    actual, usual = in_order_of(expected, actual, tolerance.unordered), dict(zip(expected, usual_scales, strict=False))
    outcomes = [
        compare_output(name, actual[name], theirs, tolerance, usual.get(name, 0), padding_masks)
        for name, theirs in expected.items()
    ]
    return Outcome(
        fault=next(
            (replace(o.fault, output=name) for o, name in zip(outcomes, expected, strict=True) if o.fault), None
        ),
        max_abs_error=max((o.max_abs_error for o in outcomes if o.max_abs_error is not None), default=None),
        tolerance_used=max((o.tolerance_used for o in outcomes if o.tolerance_used is not None), default=None),
        sqnr=min((o.sqnr for o in outcomes if o.sqnr is not None), default=None),
    )


def compare_output(
    name: str,
    ours: torch.Tensor,
    theirs: torch.Tensor,
    tolerance: Tolerance,
    usual_scale: float,
    padding_masks: Sequence[torch.Tensor] = (),
) -> Outcome:
    if fault := _other_kind(name, ours, theirs):
        return Outcome(fault=fault)
    if not is_inexact(theirs):
        return _exact(name, ours, theirs)
    if tolerance.min_sqnr is None:
        return _close(name, ours, theirs, tolerance, usual_scale)
    return _by_sqnr(name, ours, theirs, tolerance.min_sqnr, padding_masks)


def compare_kinds(actual: Outputs, expected: Outputs, has_finite_inputs: bool) -> Outcome:
    """All that a quantised artifact promises at edge values: eager's dtypes and ranks, and no NaN of its own."""
    for name, theirs in expected.items():
        if (ours := actual[name]).ndim != theirs.ndim or ours.dtype != theirs.dtype:
            return Outcome(fault=_other_kind(name, ours, theirs))
        if has_finite_inputs and theirs.isfinite().all() and not ours.isfinite().all():
            return Outcome(fault=Fault("wrong-result", f"`{name}` has NaN or infinity, and eager's has not"))
    return Outcome()


def is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def limits(theirs: torch.Tensor, tolerance: Tolerance, usual_scale: float) -> tuple[float, float, float]:
    """The relative and the absolute tolerance for an output of eager's, and its scale."""
    kinds = (str(theirs.real.dtype).removeprefix("torch."), tolerance.precision)
    rtol, share = max(_DEFAULTS[kind] for kind in kinds if kind)
    # The usual scale keeps a result that happens to cancel out from being held to its own rounding error.
    scale = max(scale_of(theirs), usual_scale)
    atol = share * min(scale, max(10, scale / 10)) if tolerance.atol is None else tolerance.atol
    return rtol if tolerance.rtol is None else tolerance.rtol, atol, scale


def _other_kind(name: str, ours: torch.Tensor, theirs: torch.Tensor) -> Fault | None:
    if ours.shape == theirs.shape and ours.dtype == theirs.dtype:
        return None
    return Fault("wrong-shape", f"`{name}` is {_kind(ours)}; eager's is {_kind(theirs)}")


def _exact(name: str, ours: torch.Tensor, theirs: torch.Tensor) -> Outcome:
    if torch.equal(ours, theirs):
        return Outcome(max_abs_error=0.0, tolerance_used=0.0)
    text = f"`{name}` must match exactly, but {int((ours != theirs).sum())} of {theirs.numel()} values differ"
    return Outcome((), Fault("wrong-result", text), float((ours.double() - theirs.double()).abs().max()))


def _close(name: str, ours: torch.Tensor, theirs: torch.Tensor, tolerance: Tolerance, usual: float) -> Outcome:
    rtol, atol, scale = limits(theirs, tolerance, usual)
    worst = used = needed = 0.0
    for our, their in zip(_chunks(ours), _chunks(theirs), strict=True):
        error = (our - their).abs()
        if not math.isfinite(largest := float(error.max())):
            special = ~(our.isfinite() & their.isfinite())
            if not ((our == their) | (our.isnan() & their.isnan()))[special].all():
                return Outcome(fault=Fault("wrong-result", f"`{name}` and eager's differ in NaN or infinity"))
            error, their = error.masked_fill(special, 0), their.masked_fill(special, 0)
            largest = float(error.max())
        relative = rtol * their.abs()
        worst = max(worst, largest)
        used = max(used, float((error / (atol + relative)).nan_to_num(0, 1e30).max()))
        needed = max(needed, float((error - relative).max())) if used > 1 else needed
    if used <= 1:
        return Outcome((), None, worst, used)
    text = f"`{name}` is off by up to {worst:.3g}, with values up to {scale:.3g} (rtol {rtol:g}, atol {atol:.3g})"
    remark = "but an error of this size is a fault, not rounding" if worst > scale / 100 else "if you can accept that"
    return Outcome((), Fault("wrong-result", text, f"`atol: {needed * 1.06:.2g}` would pass, {remark}"), worst, used)


def _by_sqnr(
    name: str, ours: torch.Tensor, theirs: torch.Tensor, least: float, masks: Sequence[torch.Tensor]
) -> Outcome:
    if mask := [mask for mask in masks if mask.shape == theirs.shape[: mask.ndim]][:1]:
        ours, theirs = ours[mask[0].bool()], theirs[mask[0].bool()]
    # Mask values would drown the signal, so they must simply match.
    ordinary = theirs.abs() <= scale_of(theirs)
    if not ours[ordinary].isfinite().all() or not torch.allclose(ours[~ordinary], theirs[~ordinary], 0.01, 0, True):
        return Outcome(fault=Fault("wrong-result", f"`{name}` and eager's differ in NaN, infinity or mask values"))
    signal = theirs[ordinary].double()
    error = ours[ordinary].double() - signal
    if not error.any():
        return Outcome(max_abs_error=0.0, tolerance_used=0.0)
    sqnr = max(float(20 * (signal.norm() / error.norm()).log10()), -300.0)
    text = f"`{name}` has an SQNR of {sqnr:.1f} dB against eager, below the {least:g} dB required"
    advice = "use `dynamic_int8`, or calibrate on `data` that is like the real inputs"
    fault = Fault("quantization-error", text, advice) if sqnr < least else None
    return Outcome((), fault, float(error.abs().max()), 10 ** ((least - sqnr) / 20), sqnr)


def _chunks(tensor: torch.Tensor) -> list[torch.Tensor]:
    """Pieces that fit the processor's cache."""
    tensor = tensor.float() if tensor.element_size() < 4 else tensor
    return list(tensor.flatten().split(_CHUNK)) if tensor.numel() else []


def _kind(tensor: torch.Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')} of shape {list(tensor.shape)}"
