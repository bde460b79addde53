"""Python functions as tools."""

from __future__ import annotations

import functools
import inspect
import re
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

from attrs import evolve, field, frozen

from .._base.json import Json

if TYPE_CHECKING:
    from .._schemas.json_schema import Shape

_F = TypeVar("_F", bound=Callable[..., Any])

LONGEST_NAME = 47
"""Models take 64 characters, and agents put `mcp__<server>__` before a name."""
_NAME = re.compile(rf"[A-Za-z_][A-Za-z0-9_-]{{0,{LONGEST_NAME - 1}}}")
SETTINGS_ATTRIBUTE = "_iflow_sync_tool"


@frozen
class ToolSpec:
    """What the model is told about a tool."""

    name: str
    description: str
    input_schema: Json
    needs_approval: bool = False


@frozen
class Tool:
    """A tool with a JSON Schema of its own. `execute` gets the checked arguments as one dict."""

    name: str
    description: str
    input_schema: Json = field(hash=False)
    execute: Callable[[Json], Any] = field(repr=False)
    needs_approval: bool = False

    def __attrs_post_init__(self) -> None:
        _check_callable(self.name, self.execute)
        if not isinstance(self.description, str):
            raise TypeError(f"The description of the tool {self.name!r} must be a str.")
        if _settings(self.execute).get("needs_approval"):
            object.__setattr__(self, "needs_approval", True)
        self._shape()

    @property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, self._shape().schema, self.needs_approval)

    def checked(self, arguments: Any) -> Json:
        """The arguments as `execute` takes them, or a `Mismatch`."""
        checked: Json = self._shape().load(arguments)
        return checked

    def _shape(self) -> Shape:
        if isinstance(self.execute, _Call):
            return self.execute.signature.shape
        from .._schemas.json_schema import explicit_shape

        return explicit_shape(self.input_schema, f"The input_schema of the tool {self.name!r}")


@overload
def tool(
    function: _F,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    needs_approval: bool = False,
) -> _F: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, needs_approval: bool = False
) -> Callable[[_F], _F]: ...
def tool(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    needs_approval: bool = False,
) -> Any:
    """Give a tool another name or description, or have its calls approved. It stays callable.

    >>> @tool(needs_approval=True)
    ... def refund(order_id: int) -> str:
    ...     "Pay an order back."
    """

    def mark(function: _F) -> _F:
        if not callable(function):
            raise TypeError("@tool goes on a function. Give a name as @tool(name=...).")
        given = {"name": name, "description": description, "needs_approval": needs_approval}
        settings = _settings(function) | {key: value for key, value in given.items() if value}
        _check_callable(settings.get("name") or _name(function), function)
        marked = _stand_in(function)
        setattr(marked, SETTINGS_ATTRIBUTE, settings)
        return cast(_F, marked)

    return mark if function is None else mark(function)


def by_name(tools: Iterable[Tool | Callable[..., Any]]) -> dict[str, Tool]:
    if isinstance(tools, (str, Mapping)) or not isinstance(tools, Iterable):
        raise TypeError(f"tools= takes a list of functions or Tools, not {type(tools).__name__}.")
    found: dict[str, Tool] = {}
    for given in tools:
        made = given if isinstance(given, Tool) else _from_function(given)
        if found.setdefault(made.name, made) is not made:
            raise ValueError(f"Two tools are named {made.name!r}. Rename one with tool(name=...).")
    return found


def _from_function(function: Callable[..., Any]) -> Tool:
    if not callable(function):
        advice = " For one of the agent's own tools, use allowed_tools=."
        raise TypeError(
            f"A tool is a function or a Tool, not {type(function).__name__}."
            + (advice if isinstance(function, str) else "")
        )
    settings = _settings(function)
    name = settings.get("name") or _name(function)
    _check_callable(name, function)
    signature = _signature(function, name)
    call = _Call(function, signature)
    return evolve(Tool(name, signature.description, signature.shape.schema, call), **settings)


def _check_callable(name: object, function: Any) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ValueError(
            f"{name!r} cannot be a tool's name. Use up to {LONGEST_NAME} ASCII letters, digits, "
            "'_' and '-', starting with a letter: tool(function, name=...) renames a function."
        )
    if not callable(function):
        raise TypeError(f"The tool {name!r} needs a function, not {type(function).__name__}.")
    for code in (function, type(function).__call__):
        if inspect.iscoroutinefunction(code) or inspect.isasyncgenfunction(code):
            raise TypeError(
                f"The tool {name!r} is async, but tools run on the calling thread. "
                "Wrap it in a plain function."
            )


def _stand_in(function: Any) -> Any:
    """A callable to mark in place of `function`, which may be another tool under its own name."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    is_importable = getattr(module, _name(function), False) is function
    if is_importable or not inspect.isfunction(function):
        return functools.partial(function)  # pickle could not find a wrapper by this name

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return wrapper


def _layers(function: Any) -> list[Any]:
    """A callable and what it stands for, outermost first."""
    if isinstance(function, functools.partial):
        return [function, *_layers(function.func)]
    if inspect.ismethod(function):
        return [function, *_layers(function.__func__)]
    if hasattr(function, "__wrapped__"):
        return [function, *_layers(function.__wrapped__)]
    return [function]


def _settings(function: Any) -> Json:
    marked = (layer for layer in _layers(function) if hasattr(layer, SETTINGS_ATTRIBUTE))
    return next((getattr(layer, SETTINGS_ATTRIBUTE) for layer in marked), {})


def _name(function: Any) -> str:
    names = (layer.__name__ for layer in _layers(function) if hasattr(layer, "__name__"))
    return next(names, type(_layers(function)[-1]).__name__)


@frozen
class _Signature:
    description: str
    shape: Shape
    positional: dict[str, Any]
    """The defaults of the positional-only parameters."""


@frozen
class _Call:
    function: Callable[..., Any]
    signature: _Signature

    def __call__(self, arguments: Json) -> Any:
        named = dict(arguments)
        positional = [named.pop(*parameter) for parameter in self.signature.positional.items()]
        return self.function(*positional, **named)


_signatures: weakref.WeakKeyDictionary[Any, _Signature] = weakref.WeakKeyDictionary()


def _signature(function: Callable[..., Any], name: str) -> _Signature:
    with suppress(KeyError, TypeError):  # not every callable can be a weak key
        return _signatures[function]
    try:
        signature = _read_signature(function)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name!r} cannot be a tool: {error}") from None
    with suppress(TypeError):
        _signatures[function] = signature
    return signature


def _read_signature(function: Callable[..., Any]) -> _Signature:
    from .._schemas.hints import Field, documentation, resolved
    from .._schemas.schema import arguments_shape

    layers = _layers(function)
    partials = [layer for layer in layers if isinstance(layer, functools.partial)]
    fixed = {name for partial in partials for name in partial.keywords}  # not the model's to set
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in fixed]
    documented = (layer for layer in layers if layer not in partials and layer.__doc__)
    description, notes = documentation(next((layer.__doc__ for layer in documented), ""))
    fields = []
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(f"{parameter} has no schema. Name each parameter, or use Tool().")
        hint = Any if parameter.annotation is parameter.empty else parameter.annotation
        name, default, hint = parameter.name, parameter.default, resolved(hint, layers[-1])
        fields.append(Field(name, hint, default is parameter.empty, notes.get(name), name, default))
    positional = {p.name: p.default for p in parameters if p.kind is p.POSITIONAL_ONLY}
    return _Signature(description, arguments_shape(tuple(fields)), positional)
