"""Advice on a guard: mostly YAML that keeps a config to the sizes where it holds, checked against the domain."""

from exportpipe.shapes.cover import Guard
from exportpipe.shapes.domain import Domain
from exportpipe.shapes.expr import Expr, apply, name
from exportpipe.shapes.parse import ExpressionError, parse_condition
from exportpipe.shapes.search import UndecidedError


def advice_to_exclude(guard: Guard, domain: Domain) -> str | None:
    """None unless the result is a valid config that still has more than one size of each dim in question."""
    if (condition := guard.condition) is None:
        return None
    try:
        parse_condition(str(condition))
        kept = domain.where(condition)
        if kept.find() is None:
            return None
    except ExpressionError, UndecidedError:
        return None
    if any(len({*kept.extent(name(dim))}) == 1 < len({*domain.extent(name(dim))}) for dim in condition.names):
        return None
    opt = {dim.name: dim.opt for dim in domain.dims if dim.opt is not None}
    note = "   # and move `opt` to a size that stays legal" * bool(kept.violation(opt))
    return _as_bounds(condition, domain) or f'relations: ["{condition}"]{note}'


def advice_on_guard(guard: Guard, domain: Domain) -> str | None:
    """YAML that excludes its other side, or for a guard such as `n == 155` the likely cause."""
    if advice := advice_to_exclude(guard, domain):
        return advice
    if (condition := guard.condition) is None or condition.op != "==" or condition.args[1].names:
        return None
    return (
        f"this line takes `{condition.args[0]}` as a plain number, as a Python loop, a list, text or NumPy does; "
        "use tensor ops such as torch.arange there, or add a rewrite (docs/extending.md)"
    )


def _as_bounds(condition: Expr, domain: Domain) -> str | None:
    if len(condition.names) != 1:
        return None
    dim = next(dim for dim in domain.dims if dim.name in condition.names)
    low, high = domain.where(condition).extent(size := name(dim.name))
    if not domain.where(apply(">=", size, low), apply("<=", size, high)).proves(condition):
        return None
    step = f", multiple_of: {dim.multiple_of}" * (dim.multiple_of > 1)
    opt = "" if dim.opt is None else f", opt: {min(max(dim.opt, low), high)}"
    return f"dims:\n  {dim.name}: {{min: {low}, max: {high}{step}{opt}}}"
