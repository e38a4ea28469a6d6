"""Puts rewrites into a trace or a lowering, and notes where each one served."""

import importlib
import pkgutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from types import ModuleType
from typing import Any

from torch.overrides import TorchFunctionMode

from exportpipe._upstream.names import OpOverload, OpOverloadPacket
from exportpipe._upstream.shape_env import running_location
from exportpipe.config.repairs import CATALOG
from exportpipe.config.spec import Spec
from exportpipe.findings import Repair
from exportpipe.plugins import installed
from exportpipe.problems import Problem, ProblemError, near_miss
from exportpipe.rewrites.rewrite import Rewrite
from exportpipe.user_code import blamed, resolve

type Table = dict[Any, Callable[..., Any]]


def built_in_rewrites() -> list[Rewrite]:
    modules = [module for name, entry in CATALOG.items() if entry.has_rules for module in _modules_of(name)]
    return list(
        dict.fromkeys(rule for module in modules for rule in vars(module).values() if isinstance(rule, Rewrite))
    )


def _modules_of(name: str) -> list[ModuleType]:
    module = importlib.import_module(f"{__package__}.{name}")
    inner = pkgutil.iter_modules(getattr(module, "__path__", []), f"{module.__name__}.")
    return [module, *(importlib.import_module(each.name) for each in inner)]


def rewriter_for(spec: Spec) -> Rewriter:
    sources = [(resolve(reference), reference.location) for reference in spec.rewrites]
    for name, entry in installed("rewrites").items():
        with blamed("model-load", f"the rewrite plug-in `{name}` does not load"):
            sources.append((entry.load(), f"plug-in {name}"))
    rules = []
    for source, location in sources:
        for rule in source if isinstance(source, list | tuple) else [source]:
            if not isinstance(rule, Rewrite):
                raise ProblemError(Problem("model-load", f"{rule!r} is not made with @exportpipe.rewrite", location))
            rules.append(rule)
    names = {*CATALOG, *(rule.name for rule in rules)}
    for name in set(spec.disabled_repairs) - names:
        raise ProblemError(Problem("model-load", f"`repairs` names `{name}`, which is unknown{near_miss(name, names)}"))
    return Rewriter([*rules, *built_in_rewrites()], spec.disabled_repairs)


class Rewriter:
    def __init__(self, rules: Iterable[Rewrite], disabled: Collection[str] = ()) -> None:
        self.rules = [rule for rule in rules if rule.name not in disabled]
        self.disabled = disabled
        self.running: list[tuple[Rewrite, Any]] = []

    def allows(self, name: str) -> bool:
        return name not in self.disabled

    def op_table(self, served: list[Repair]) -> Table:
        table = self._table([rule for rule in self.rules if not rule.backends], served)
        return {op: function for op, function in table.items() if isinstance(op, OpOverload)}

    def function_mode(self, served: list[Repair]) -> TorchFunctionMode:
        table = self._table([rule for rule in self.rules if not rule.backends], served)
        return _Functions({target: f for target, f in table.items() if not isinstance(target, OpOverload)})

    def lowering_table(self, backends: Collection[str], optimize: bool, served: list[Repair]) -> Table:
        rules = [r for r in self.rules if not r.backends.isdisjoint(backends) and (optimize or not r.optimization)]
        return self._table(rules, served)

    def _table(self, rules: list[Rewrite], served: list[Repair]) -> Table:
        by_target = defaultdict(list)
        for rule in rules:
            for target in rule.replaces:
                overloads = target.overloads() if isinstance(target, OpOverloadPacket) else ()
                for each in [getattr(target, overload) for overload in overloads] or [target]:
                    by_target[each].append(rule)
        return {target: partial(self._apply, target, candidates, served) for target, candidates in by_target.items()}

    def _apply(self, target: Any, rules: list[Rewrite], served: list[Repair], /, *args: Any, **kwargs: Any) -> Any:
        # A rewrite that calls what it replaces gets the original.
        for rule in (rule for rule in rules if (rule, target) not in self.running):
            self.running.append((rule, target))
            try:
                result = rule.function(*args, **kwargs)
            finally:
                self.running.pop()
            if result is not NotImplemented:
                served.append(Repair(rule.name, running_location(), rule.optimization))
                return result
        return NotImplemented


class _Functions(TorchFunctionMode):
    """A custom op whose library may not be imported is keyed by its name, such as `torchvision.nms`."""

    def __init__(self, table: Mapping[Any, Callable[..., Any]]) -> None:
        super().__init__()
        self.table = table

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        key = str(func).removesuffix(".default") if isinstance(func, OpOverload | OpOverloadPacket) else func
        result = self.table[key](*args, **(kwargs or {})) if key in self.table else NotImplemented
        return func(*args, **(kwargs or {})) if result is NotImplemented else result
