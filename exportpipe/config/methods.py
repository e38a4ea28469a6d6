"""Reads methods: their inputs, outputs and checks."""

import math
import re

from exportpipe.config.document import Key
from exportpipe.config.reading import Reading
from exportpipe.config.schema import config_schema
from exportpipe.config.spec import (
    Check,
    ConstInput,
    DictInput,
    Input,
    IntInput,
    ListInput,
    Method,
    Reference,
    TensorInput,
    leaves,
    sizes_of,
)
from exportpipe.problems import near_miss
from exportpipe.shapes.domain import Domain
from exportpipe.shapes.expr import Expr, apply, const, describe
from exportpipe.shapes.parse import RESULT, parse_condition, parse_size
from exportpipe.shapes.search import UndecidedError

_METHOD_KEYS = ("inputs", "outputs", "checks", "samples", "data")
_KINDS = {"shape": ("dtype", "range", "fill"), "int": (), "const": (), "list": (), "dict": ("type",)}
_DTYPE_NAMES = {"float": "float32", "double": "float64", "half": "float16", "bf16": "bfloat16"}
_DTYPE_NAMES |= {"long": "int64", "int": "int32", "short": "int16"}


def read_methods(reading: Reading, domain: Domain) -> dict[str, Method]:
    keys: dict[str, Key] = {str(key[-1]): key for key in reading.children(("methods",))}
    if keys:
        for name in (name for name in _METHOD_KEYS if name in reading.document.data):
            reading.fault((name,), f"with `methods`, each method has its own `{name}`; move it there")
    elif reading.is_sound(("methods",)):
        keys = {"forward": ()}
    methods = {name: _read_method(reading, name, key, domain) for name, key in keys.items()}
    if reading.is_sound(("inputs",), ("methods",), ("relations",)):
        used = {dim for method in methods.values() for dim in method.domain.names}
        for dim in (dim for dim in domain.names if dim not in used):
            reading.fault(("dims", dim), f"`{dim}` is unused: no input names it; use it in a shape, or remove it")
    return methods


def _read_method(reading: Reading, name: str, key: Key, domain: Domain) -> Method:
    inputs = _read_inputs(reading, (*key, "inputs"), domain)
    declared = [leaf for _, leaf in leaves(inputs)]
    if not declared and reading.is_sound((*key, "inputs")):
        reading.fault((*key, "inputs"), "is required, with at least one input that is not `const`")
    sizes = [size for leaf in declared for size in sizes_of(leaf)]
    ends = [end for leaf in declared if isinstance(leaf, TensorInput) for end in leaf.range or ()]
    own = domain.linked_to(dim for size in sizes + ends for dim in size.names)
    data_keys = reading.one_or_many((*key, "data"))
    data = [reading.reference(k, is_code=bool(re.search(r":[\w.]+$", reading.get(k, "")))) for k in data_keys]
    call = reading.reference((*key, "call")) if key else None
    return Method(
        name=name,
        call=call or Reference(name, reading.document.place(key).folder, reading.location(key)),
        inputs=inputs,
        domain=own,
        outputs={str(child[-1]): reading.get(child) for child in reading.children((*key, "outputs"))},
        checks=tuple(_read_check(reading, child, own) for child in reading.children((*key, "checks"))),
        samples=reading.reference((*key, "samples")),
        data=tuple(filter(None, data)),
        location=reading.location((*key, "inputs")),
    )


def _read_inputs(reading: Reading, key: Key, domain: Domain) -> dict[str, Input]:
    return {str(child[-1]): _read_input(reading, child, domain) for child in reading.children(key)}


def _read_input(reading: Reading, key: Key, domain: Domain) -> Input:
    given = reading.get(key, {})
    kinds = [kind for kind in _KINDS if kind in given]
    if len(kinds) != 1:
        if reading.is_sound(key):
            reading.fault(key, f"needs exactly one of {', '.join(_KINDS)}; it has {', '.join(kinds) or 'none'}")
        return ConstInput(None)
    for kind, extras in _KINDS.items():
        for extra in (extra for extra in extras if extra in given and kind != kinds[0]):
            reading.fault((*key, extra), f"`{extra}` goes with `{kind}`, not with `{kinds[0]}`")
    inner = (*key, kinds[0])
    match kinds[0]:
        case "const":
            return ConstInput(given["const"])
        case "int":
            return IntInput(reading.expression(inner, parse_size) or const(0))
        case "list":
            return ListInput(tuple(_read_inputs(reading, inner, domain).values()))
        case "dict":
            return DictInput(_read_inputs(reading, inner, domain), reading.reference((*key, "type")))
    return _read_tensor(reading, key, domain)


def _read_tensor(reading: Reading, key: Key, domain: Domain) -> TensorInput:
    shape = []
    for child in reading.children((*key, "shape")):
        shape.append(size := reading.expression(child, parse_size) or const(1))
        hint = "; a size that varies is a name under `dims`" * (size.op == "const")
        _refuse_where(reading, child, domain, apply("<", size, 0), f"the size `{size}` is negative{hint}")
        for divisor in (term.args[1] for term in size.walk() if term.op in ("//", "%")):
            _refuse_where(reading, child, domain, apply("==", divisor, 0), f"`{size}` divides by zero")
    dtype, fill = _read_dtype(reading, (*key, "dtype")), reading.get((*key, "fill"))
    ends = _read_range(reading, (*key, "range"), dtype, domain)
    if ends and fill:
        reading.fault((*key, "range"), "`range` and `fill` both set the values; keep one")
    if "int" in dtype and not ends and not fill and reading.is_sound(key):
        reading.fault(key, f"an {dtype} tensor needs `range: [low, high]` or `fill`")
    if fill == "padding_mask" and not shape and reading.is_sound(key):
        reading.fault((*key, "fill"), "a `padding_mask` needs at least one axis")
    return TensorInput(tuple(shape), dtype, ends, fill)


def _read_dtype(reading: Reading, key: Key) -> str:
    if (dtype := dtype_named(spelled := reading.get(key, "float32"))) is None:
        reading.fault(key, f"unknown value {spelled!r}{near_miss(spelled, _dtypes())}")
    return dtype or "float32"


def dtype_named(spelled: str) -> str | None:
    spelled = spelled.lower().removeprefix("torch.")
    dtype = _DTYPE_NAMES.get(spelled, re.sub(r"^fp?(?=\d)", "float", spelled))
    return dtype if dtype in _dtypes() else None


def _dtypes() -> list[str]:
    return config_schema()["$defs"]["input"]["properties"]["dtype"]["anyOf"][0]["enum"]  # type: ignore[no-any-return]


def _read_range(reading: Reading, key: Key, dtype: str, domain: Domain) -> tuple[Expr, Expr] | None:
    ends = []
    for child in reading.children(key):
        if isinstance(value := reading.get(child), float) and not math.isfinite(value):
            reading.fault(child, "must be finite")
        elif isinstance(value, float) and "float" in dtype:
            ends.append(const(value))
        elif end := reading.expression(child, parse_size):
            ends.append(end)
    if len(ends) != 2:
        return None
    _refuse_where(reading, key, domain, apply(">", *ends), f"the low end {ends[0]} is above the high end {ends[1]}")
    if "float" not in dtype:
        values = 2 ** (1 if dtype == "bool" else int(dtype.lstrip("uint")))
        least = -values // 2 if dtype.startswith("int") else 0
        outside = apply("or", apply("<", ends[0], least), apply(">=", ends[1], least + values))
        _refuse_where(reading, key, domain, outside, f"the range does not fit {dtype}")
    return ends[0], ends[1]


def _refuse_where(reading: Reading, key: Key, domain: Domain, condition: Expr, message: str) -> None:
    if not condition.names <= set(domain.names):
        return
    try:
        point = domain.linked_to(condition.names).find(condition, thorough=False)
    except UndecidedError:
        return
    if point is not None:
        reading.fault(key, f"{message}, at {describe(point)}" if point else message)


def _read_check(reading: Reading, key: Key, domain: Domain) -> Check:
    op, module, nth = (reading.get((*key, name)) for name in ("op", "module", "nth"))
    if op is None and module is None and reading.is_sound(key):
        reading.fault(key, "a check needs `op`, `module` or both")
    require = []
    for child in reading.one_or_many((*key, "require")):
        if (condition := reading.expression(child, parse_condition, of_result=True)) is None:
            continue
        dims = {name for name in condition.names if not RESULT.fullmatch(name)}
        if dims == condition.names:
            reading.fault(child, "a check speaks of `result`; a condition on dims alone belongs under `relations`")
        elif (foreign := dims - set(domain.names)) and reading.is_sound(("dims",), (*key[:-2], "inputs")):
            reading.fault(child, f"`{min(foreign)}` is not a dim of this method's inputs")
        require.append(condition)
    return Check(op, module, None if nth is None else int(nth), tuple(require), reading.location(key))
