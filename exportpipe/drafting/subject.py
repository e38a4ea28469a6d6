"""The model under study, and its inputs as the examples describe them."""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch

from exportpipe._upstream.names import pytree
from exportpipe.capture.model import build_model, read_tensors
from exportpipe.drafting.draft import Request
from exportpipe.problems import Problem, ProblemError, near_miss
from exportpipe.user_code import blamed, member, parameters_of

type Shapes = dict[str, list[int]]


@dataclass
class Argument:
    """`kind` is a dtype, `int` or `const`. A Python int has the one size that is its value."""

    kind: str
    shapes: list[list[int]] = field(default_factory=list)
    constant: Any = None
    range: tuple[float, float] | None = None
    is_mask: bool = False
    notes: list[str] = field(default_factory=list)


class Subject:
    def __init__(self, request: Request) -> None:
        self.model = build_model(request.model)
        self.function = member(self.model, request.method, "--method")
        target = self.function.forward if isinstance(self.function, torch.nn.Module) else self.function
        self.parameters = parameters_of(target)
        self.arguments = self._read(request)
        self.seconds, self.ranks = 0.0, list[int]()

    def example(self, index: int) -> Shapes:
        return {name: list(a.shapes[min(index, len(a.shapes) - 1)]) for name, a in self.arguments.items() if a.shapes}

    def call(self, shapes: Shapes, fill: dict[str, int] | None = None) -> list[torch.Tensor]:
        torch.manual_seed(0)
        values = {name: _value(a, shapes.get(name, []), (fill or {}).get(name)) for name, a in self.arguments.items()}
        started = time.perf_counter()
        with torch.no_grad():
            result = self.function(**values)
        self.seconds = time.perf_counter() - started
        return [leaf for leaf in pytree.tree_leaves(result) if isinstance(leaf, torch.Tensor)]

    def accepts(self, shapes: Shapes, fill: dict[str, int] | None = None) -> bool:
        """A size at which an output loses an axis cannot be in the same artifact."""
        try:
            return [output.ndim for output in self.call(shapes, fill)] == self.ranks
        except Exception:
            return False

    def start(self) -> None:
        """Settle the dtypes that were not given, by running the first example."""
        for argument in [None, *(a for a in self.arguments.values() if a.kind == "float32" and a.notes)]:
            if argument:
                argument.kind, argument.range = "int64", (0, 1)
            try:
                self.ranks = [output.ndim for output in self.call(self.example(0))]
                return
            except Exception:
                if argument:
                    argument.kind, argument.range = "float32", None
        with blamed("eager-fails", "the model fails on the first example"):
            self.call(self.example(0))

    def _read(self, request: Request) -> dict[str, Argument]:
        given: dict[str, list[Any]] = defaultdict(list)
        for file in request.files:
            with blamed("samples", f"cannot read {file}"):
                content = read_tensors(file)
                for example in content if isinstance(content, list) else [content]:
                    for name, tensor in example.items():
                        given[name].append((list(tensor.shape), str(tensor.dtype).removeprefix("torch."), tensor))
        for example in request.examples:
            given[example.name].append((example.value, example.kind, None))
        named = {n: p for n, p in self.parameters.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
        faults = [
            f"has no parameter `{n}`{near_miss(n, named)}"
            for n in given
            if n not in named and len(named) == len(self.parameters)
        ]
        faults += [f"needs `{n}`" for n, p in named.items() if p.default is p.empty and n not in given]
        if faults or not given:
            advice = " ".join(
                f"--input {name}=SIZES"
                for name in [n for n, p in named.items() if p.default is p.empty] or [*named][:1]
            )
            message = f"`{request.method}` {', and '.join(faults) or 'needs an example'}"
            raise ProblemError(Problem("signature", message, suggestion=f"give {advice}, twice to show what varies"))
        return {name: self._argument(name, given[name]) for name in (*named, *given) if name in given}

    def _argument(self, name: str, examples: list[Any]) -> Argument:
        annotation = str(self.parameters[name].annotation) if name in self.parameters else ""
        kind = next((kind for _, kind, _ in examples if kind), None)
        if kind == "const":
            return Argument(kind, constant=examples[0][0])
        argument = Argument(kind or "float32", [shape for shape, _, _ in examples])
        if len({len(shape) for shape in argument.shapes}) > 1:
            raise ProblemError(Problem("signature", f"the examples of `{name}` differ in rank"))
        if kind is None and annotation in ("int", "<class 'int'>"):
            argument.kind = "int"
        elif kind is None:
            is_integer = "Long" in annotation or name.endswith(("ids", "attention_mask", "lengths", "tokens_mask"))
            argument.kind = "bool" if "Bool" in annotation else "int64" if is_integer else "float32"
            argument.notes.append("the dtype")
        argument.is_mask = "mask" in name and "int" in argument.kind and argument.kind != "int"
        real = [tensor for _, _, tensor in examples if tensor is not None and tensor.numel()]
        if "int" in argument.kind and argument.kind != "int":
            argument.range = (min(int(t.min()) for t in real), max(int(t.max()) for t in real)) if real else (1, 1)
        return argument


def _value(argument: Argument, shape: list[int], fill: int | None) -> Any:
    if argument.kind in ("const", "int"):
        return argument.constant if argument.kind == "const" else shape[0]
    dtype = getattr(torch, argument.kind)
    if dtype.is_floating_point:
        return torch.randn(shape).to(dtype)
    value = 1 if argument.is_mask or not argument.range else argument.range[1]
    return torch.full(shape, value if fill is None else fill, dtype=dtype)
