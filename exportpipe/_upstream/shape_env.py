"""A shape environment that puts every question about sizes to a Ledger.

Torch's own answers from the example and then narrows the symbol's range, or replaces the symbol, so that the
guard ends up inside the artifact. This one leaves ranges as declared, and the Ledger sees every guard.
"""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType
from typing import Any

import sympy
import torch
from torch.fx.experimental import _config, symbolic_shapes
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv, ValueRangesSLoc
from torch.utils._sympy.symbol import SymT, make_symbol
from torch.utils._sympy.value_ranges import ValueRanges

from exportpipe._upstream import previous_pair
from exportpipe._upstream.broadcasting import broadcasting_keeps_symbols
from exportpipe._upstream.patching import expect, replaced
from exportpipe._upstream.symbolic import UntranslatableError, translate
from exportpipe.locations import current_location, from_stack_trace, is_model_code
from exportpipe.shapes.domain import Dim, Domain
from exportpipe.shapes.expr import Expr, apply, name
from exportpipe.shapes.ledger import Ledger, Path

PATH_KEY = "exportpipe_path"
UNBOUNDED = 2**40

expect(symbolic_shapes, _static_eval_sym_bool="x", _sym_node_hint_disproves="node, target")
expect(
    ShapeEnv,
    bound_sympy="self, expr, ...",
    evaluate_expr="self, orig_expr, hint, ...",
    evaluate_sym_node="self, sym_node, ...",
    guard_or_defer_runtime_assert="self, orig_expr, msg, fx_node",
    _get_sloc="self, ...",
    _maybe_evaluate_static="self, expr, ...",
    _set_replacement="self, a, tgt, msg",
    _suppress_guards_tls="",
)
_TABLES = """backed_var_to_val deferred_runtime_asserts fake_tensor_cache guards name_to_symbol replacements
    pending_fresh_unbacked_symbols replacements_slocs var_to_range var_to_range_sloc var_to_sources"""
expect(ShapeEnv(), **dict.fromkeys(_TABLES.split(), "..."))


class AuditedShapeEnv(ShapeEnv):
    def __init__(self, ledger: Ledger) -> None:
        self.shape_caches: dict[Path, dict[Any, Any]] = {}
        super().__init__(tracked_fakes=[], trace_asserts=True)
        self.ledger = ledger
        # The method's whole domain, of which the ledger's region may be a part.
        self.domain = ledger.region
        self.meaning: dict[Any, Expr] = {}
        self.declared: dict[Any, tuple[int, int]] = {}
        # The conditions of each `torch.cond` branch that we built; its nodes carry the index.
        self.paths: list[Path] = [()]
        self.current_path = 0
        self.on_data_branch: Callable[[torch.SymBool | torch.Tensor], bool] | None = None
        self.on_specialization: Callable[[FrameType], None] | None = None
        self._translations: dict[Any, Expr | None] = {}

    @property
    def fake_tensor_cache(self) -> dict[Any, Any]:
        """One op on the same symbols can have another result in each branch."""
        return self.shape_caches.setdefault(self._path(), {})

    @fake_tensor_cache.setter
    def fake_tensor_cache(self, _: Any) -> None:
        self.shape_caches.clear()

    def __deepcopy__(self, memo: Any) -> AuditedShapeEnv:
        return self

    def new_size(self, size: Expr, extent: tuple[int, int], hint: int) -> torch.SymInt:
        sign = {"positive": True} if extent[0] > 0 else {"nonnegative": True}
        symbol = make_symbol(SymT.SIZE, len(self.meaning), integer=True, **sign)
        self.name_to_symbol[symbol.name] = symbol
        self.backed_var_to_val[symbol] = sympy.Integer(hint)
        self.var_to_range[symbol] = ValueRanges(*extent)
        self.var_to_range_sloc[symbol] = ValueRangesSLoc(self._get_sloc(), self._get_sloc())
        self.var_to_sources[symbol] = [torch._dynamo.source.ConstantSource(symbol.name)]
        previous_pair.mark_as_size(self, symbol)
        self.meaning[symbol], self.declared[symbol] = size, extent
        return self.create_symintnode(symbol, hint=hint)  # type: ignore[return-value]

    def bind(self, value: torch.SymInt, size: Expr) -> None:
        """Tell that an integer read from a tensor is this expression over dims."""
        self.meaning[value.node.expr] = size
        self._translations.clear()

    def are_equal_on(self, path: Path, a: Any, b: Any) -> bool:
        """For sizes over dims; any other is not known to be equal."""
        terms = [sympy.sympify(size.node.expr if isinstance(size, torch.SymInt) else size) for size in (a, b)]
        sizes = [size for term in terms if self.is_declared(term) and (size := self.expr_of(term))]
        return len(sizes) == 2 and bool(self.ledger.verdict(apply("==", *sizes), path))

    def identify(self, fresh: torch.SymInt, known: Any) -> None:
        """Replace a new data-dependent symbol by a size over dims."""
        term = sympy.sympify(known.node.expr if isinstance(known, torch.SymInt) else known)
        self._set_replacement(fresh.node.expr, term, "the branches agree")

    def expr_of(self, term: Any) -> Expr | None:
        """In the config's names; a size that only data decides keeps torch's name, after a `?`."""
        if term not in self._translations:
            try:
                self._translations[term] = translate(term, lambda s: self.meaning.get(s) or name(f"?{s}"))
            except UntranslatableError:
                self._translations[term] = None
        return self._translations[term]

    def is_declared(self, term: Any) -> bool:
        return all(symbol in self.meaning for symbol in term.free_symbols)

    def bound_sympy(self, expr: Any, *args: Any, **options: Any) -> Any:
        """Torch overshoots where a symbol occurs twice, as in `n // (n // 8)`, and has no bounds for a root."""
        limits = super().bound_sympy(expr, *args, **options)
        size = self.expr_of(expr) if limits.is_int and expr.args and self.is_declared(expr) else None
        if size is None or not (exact := _extent(self.domain, size, limits.upper.is_Integer)):
            return limits
        return ValueRanges(max(limits.lower, exact[0]), min(limits.upper, exact[1]))

    def verdict(self, term: Any) -> bool | None:
        if (condition := self.expr_of(term)) is None or not condition.is_condition:
            return None
        data = None
        if not self.is_declared(term) and (data := self._data_domain(term)) is None:
            return None
        verdict = self.ledger.verdict(condition, (), data)
        if verdict is None and (path := self._path()):
            return self.ledger.verdict(condition, path, data)
        return verdict

    def static_verdict(self, term: Any) -> bool | None:
        """For callers that have a general path to take when nothing is known."""
        verdict = self.verdict(term) if self.is_declared(term) else None
        if verdict is None and (not self.is_declared(term) or self.expr_of(term) is None):
            static = super()._maybe_evaluate_static(term)
            verdict = self.verdict(term) if static is None else bool(static)
        return verdict

    @previous_pair.with_cache_of(ShapeEnv._maybe_evaluate_static)
    def _maybe_evaluate_static(self, expr: Any, **options: Any) -> Any:  # type: ignore[override]
        if expr.is_Relational and self.is_declared(expr) and self.expr_of(expr) and not options.get("compute_hint"):
            if (verdict := self.verdict(expr)) is not None:
                return sympy.sympify(verdict)
            if not any(options.values()):
                return None
        return super()._maybe_evaluate_static(expr, **options)

    def evaluate_sym_node(self, sym_node: Any, *args: Any, **options: Any) -> Any:
        try:
            return super().evaluate_sym_node(sym_node, *args, **options)
        except GuardOnDataDependentSymNode:
            if self.on_data_branch and sym_node.is_bool() and is_model_code(_asking_frame()):
                return sympy.sympify(self.on_data_branch(torch.SymBool(sym_node)))
            if self.on_specialization and not sym_node.is_bool():
                self.on_specialization(_asking_frame())
            raise

    def evaluate_expr(self, orig_expr: Any, hint: Any = None, *args: Any, **options: Any) -> Any:
        if not getattr(orig_expr, "free_symbols", None):
            return super().evaluate_expr(orig_expr, hint, *args, **options)
        if (verdict := self.verdict(orig_expr)) is not None:
            return sympy.sympify(verdict)
        if not self.is_declared(orig_expr):
            return super().evaluate_expr(orig_expr, hint, *args, **options)
        if options.get("fallback_value") is not None:
            return options["fallback_value"]
        record = not self._suppress_guards_tls()
        if record and self.on_specialization and not (orig_expr.is_Relational or orig_expr.is_Boolean):
            self.on_specialization(_asking_frame())
        if (question := self.expr_of(orig_expr)) is not None:
            return sympy.sympify(self.ledger.decide(question, self._path(), record))
        if (static := super()._maybe_evaluate_static(orig_expr)) is not None:
            return static
        if record:
            self.ledger.rely_on(None, self.in_config_names(str(orig_expr)))
        return orig_expr.xreplace({s: sympy.Integer(e.evaluate(self.ledger.point)) for s, e in self.meaning.items()})

    def guard_or_defer_runtime_assert(self, orig_expr: Any, msg: str, fx_node: Any = None) -> bool:  # type: ignore[override]
        if orig_expr.free_symbols and self.is_declared(orig_expr):
            return bool(self.evaluate_expr(orig_expr))
        # What holds in one branch only must not narrow a symbol that the other branch shares.
        if self._path() and self.verdict(orig_expr):
            return True
        return bool(super().guard_or_defer_runtime_assert(orig_expr, msg, fx_node))

    def collect_escaped(self) -> list[tuple[Expr, str]]:
        """Move guards that torch recorded itself to the ledger. Returns the bounds that it narrowed."""
        for guard in self.guards:
            condition = self.expr_of(guard.expr) if self.is_declared(guard.expr) else None
            self.ledger.rely_on(condition, str(condition or guard.expr), str(guard.sloc))
        self.guards.clear()
        narrowed = []
        for symbol, (low, high) in self.declared.items():
            size, now = self.meaning[symbol], self.var_to_range[symbol]
            places = self.var_to_range_sloc[symbol]
            if now.lower > low:
                narrowed.append((apply(">=", size, int(now.lower)), str(places.lower)))
            if now.upper < high:
                narrowed.append((apply("<=", size, int(now.upper)), str(places.upper)))
            if symbol in self.replacements and (other := self.expr_of(self.replacements[symbol])):
                narrowed.append((apply("==", size, other), str(self.replacements_slocs[symbol])))
        return narrowed

    def in_config_names(self, text: str) -> str:
        names = {str(symbol): f"({size})" if size.args else str(size) for symbol, size in self.meaning.items()}
        return re.sub(r"\b[su]\d+\b", lambda match: names.get(match[0], match[0]), text)

    def _data_domain(self, term: Any) -> Domain | None:
        symbols = {symbol for symbol in term.free_symbols if symbol not in self.meaning}
        if not all(symbol in self.var_to_range and symbol.is_integer for symbol in symbols):
            return None
        dims = []
        for symbol in sorted(symbols, key=str):
            limits = self.var_to_range[symbol]
            dims.append(Dim(f"?{symbol}", int(max(limits.lower, -UNBOUNDED)), int(min(limits.upper, UNBOUNDED))))
        asserted = [self.replace(fact.expr) for s in symbols for fact in self.deferred_runtime_asserts.get(s, ())]
        facts = [self.expr_of(fact) for fact in asserted if fact.free_symbols <= symbols | self.meaning.keys()]
        return Domain(tuple(dims), tuple(dict.fromkeys(filter(None, facts))))

    def _path(self) -> Path:
        if len(self.paths) == 1:
            return self.paths[0]
        node = running_node()
        return self.paths[node.meta.get("custom", {}).get(PATH_KEY, self.current_path) if node else self.current_path]


@cache
def _extent(domain: Domain, size: Expr, is_bounded: bool) -> tuple[int, int] | None:
    """None where a search would gain nothing."""
    terms = [term.op for term in size.walk()]
    if is_bounded and (terms.count("name") == len(size.names) or {"+", "*", "name", "const"}.issuperset(terms)):
        return None
    try:
        return domain.extent(size)
    except OverflowError:
        return None


def running_node() -> torch.fx.Node | None:
    """The node that the innermost running graph is at; for a graph that is called directly, its last op."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_code.co_name == "run_node" and isinstance(node := frame.f_locals.get("n"), torch.fx.Node):
            return node
        if frame.f_code.co_filename.startswith("<eval_with_key>") and (module := frame.f_locals.get("self")):
            return next((node for node in reversed(module.graph.nodes) if node.op == "call_function"), None)
        frame = frame.f_back
    return None


def running_location() -> str | None:
    """The model's line behind what is happening, in a first trace or in a later pass over its graph."""
    node = running_node()
    return (node and from_stack_trace(node.stack_trace)) or current_location()


def _asking_frame() -> FrameType:
    """The caller of `bool`, `int` or `guard_or_false`, past the machinery between it and us."""
    machinery = (__file__, symbolic_shapes.__file__, torch.fx.experimental.sym_node.__file__, torch.__file__)
    frame = sys._getframe(1)
    while frame.f_back and (frame.f_code.co_filename in machinery or "/sympy/" in frame.f_code.co_filename):
        frame = frame.f_back
    return frame


@contextmanager
def every_guard_visible() -> Iterator[None]:
    """Let torch take its general paths for sizes 0 and 1, but make the model's own questions guards."""
    original = symbolic_shapes._static_eval_sym_bool

    def static_eval(value: torch.SymBool) -> bool | None:
        env, term = value.node.shape_env, value.node.expr
        if not isinstance(env, AuditedShapeEnv) or not term.free_symbols:
            return original(value)
        verdict = env.static_verdict(term)
        if verdict is None and env.is_declared(term):
            if is_model_code(_asking_frame()):
                return bool(env.evaluate_expr(term))
            if condition := env.expr_of(term):
                env.ledger.assumed[condition] = None
        return verdict

    with (
        _config.patch(backed_size_oblivious=True),  # type: ignore[attr-defined]
        replaced(symbolic_shapes, "_static_eval_sym_bool", static_eval),
        replaced(symbolic_shapes, "_sym_node_hint_disproves", lambda node, target: False),
        broadcasting_keeps_symbols(),
    ):
        yield
