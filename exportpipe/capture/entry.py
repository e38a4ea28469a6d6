"""One method of the model, as a function from flat tensors to named tensors."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from exportpipe._upstream.names import pytree
from exportpipe.config.spec import ConstInput, DictInput, Input, InputPath, IntInput, ListInput, Method, leaves
from exportpipe.problems import Problem, ProblemError, near_miss
from exportpipe.user_code import member, parameters_of, resolve

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Entry:
    """Eager and the trace both go through `call`, so they cannot disagree on what the arguments mean."""

    def __init__(self, model: torch.nn.Module, method: Method) -> None:
        self.model, self.method = model, method
        function = self._function()
        target = function.forward if isinstance(function, torch.nn.Module) else function
        self.parameters = parameters_of(target)
        self._check_names()
        declared = [name for name in self.parameters if name in method.inputs]
        self.inputs = {name: method.inputs[name] for name in (*declared, *method.inputs)}
        self.leaves = list(leaves(self.inputs))

    def call(self, flat: Sequence[Any], read_int: Callable[[Any, IntInput], Any]) -> dict[str, torch.Tensor]:
        values = iter(flat)
        keywords = {name: _rebuilt(declared, values, read_int) for name, declared in self.inputs.items()}
        kinds = {name: parameter.kind for name, parameter in self.parameters.items()}
        starred = next((name for name in keywords if kinds.get(name) is inspect.Parameter.VAR_POSITIONAL), None)
        args = []
        for name, parameter in self.parameters.items():
            # By position, as callers do and as hooks expect, up to the first parameter that is left out.
            can_skip = not starred and parameter.kind is not inspect.Parameter.POSITIONAL_ONLY
            if parameter.kind > inspect.Parameter.POSITIONAL_OR_KEYWORD or (can_skip and name not in keywords):
                break
            args.append(keywords.pop(name, parameter.default))
        args += keywords.pop(starred) if starred else ()
        for name in [name for name in keywords if kinds.get(name) is inspect.Parameter.VAR_KEYWORD]:
            keywords |= keywords.pop(name)
        return self._outputs(self._function()(*args, **keywords))

    def _function(self) -> Callable[..., Any]:
        call = self.method.call
        if ":" in call.text:
            return partial(resolve(call), self.model)
        return self.model if call.text == "forward" else member(self.model, call.text, call.location)

    def _check_names(self) -> None:
        named = [name for name, parameter in self.parameters.items() if parameter.kind not in _VARIADIC]
        takes_any = any(parameter.kind is inspect.Parameter.VAR_KEYWORD for parameter in self.parameters.values())
        unknown = [name for name in self.method.inputs if name not in self.parameters and not takes_any]
        faults = [f"has no parameter `{name}`{near_miss(name, self.parameters)}" for name in unknown]
        required = [name for name in named if self.parameters[name].default is inspect.Parameter.empty]
        faults += [f"needs `{name}`, which `inputs` leaves out" for name in required if name not in self.method.inputs]
        if faults:
            message = f"`{self.method.call.text}` " + ", and ".join(faults)
            raise ProblemError(Problem("signature", message, self.method.location, method=self.method.name))

    def _outputs(self, result: Any) -> dict[str, torch.Tensor]:
        found = [(path, value) for path, value in _flattened(result, ()) if isinstance(value, torch.Tensor)]
        if self.method.outputs:
            found = []
            for name, key in self.method.outputs.items():
                for path, value in _flattened(self._select(result, key), (name,)):
                    if isinstance(value, torch.Tensor | int | float | torch.SymInt | torch.SymFloat):
                        found.append((path, value if isinstance(value, torch.Tensor) else torch.tensor(value)))
        if not found:
            message = f"`{self.method.call.text}` gives no tensor: it returned a {type(result).__name__}"
            raise ProblemError(Problem("outputs", message, self.method.location, method=self.method.name))
        return {_output_name(path): value for path, value in found}

    def _select(self, result: Any, key: str | int) -> Any:
        if isinstance(result, torch.Tensor) and key == 0:
            return result
        for part in [key] if key in dict(_children(result) or ()) else str(key).split("."):
            children = dict(_children(result) or ())
            if part in children:
                result = children[part]
            elif str(part).lstrip("-").isdecimal() and -len(children) <= int(part) < len(children):
                result = list(children.values())[int(part)]
            elif not isinstance(result, torch.Tensor) and not children and hasattr(result, str(part)):
                result = getattr(result, str(part))
            else:
                hint = near_miss(part, map(str, children))
                message = f"`outputs` asks for `{key}`, but the {type(result).__name__} has no `{part}`{hint}"
                raise ProblemError(Problem("outputs", message, self.method.location, method=self.method.name))
        return result


def _rebuilt(declared: Input, values: Iterator[Any], read_int: Callable[[Any, IntInput], Any]) -> Any:
    match declared:
        case ConstInput(value):
            return pytree.tree_map(lambda leaf: leaf, value)
        case IntInput():
            return read_int(next(values), declared)
        case ListInput(items):
            return [_rebuilt(item, values, read_int) for item in items]
        case DictInput(fields, kind):
            built = {name: _rebuilt(field, values, read_int) for name, field in fields.items()}
            return resolve(kind)(**built) if kind else built
    return next(values)


def _children(value: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, tuple | list):
        return list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if not pytree.tree_is_leaf(value):
        return list(enumerate(pytree.tree_leaves(value)))
    return None


def _flattened(value: Any, path: InputPath) -> Iterator[tuple[InputPath, Any]]:
    if (children := _children(value)) is None:
        yield path, value
    for key, child in children or ():
        yield from _flattened(child, (*path, key))


def _output_name(path: InputPath) -> str:
    text = ".".join(map(str, path))
    return "output" if not path else f"output_{text}" if isinstance(path[0], int) else text
