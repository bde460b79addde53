"""Reading classes and functions: their fields, type hints and docstrings."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar, get_args, get_origin, get_type_hints

import attrs


def pydantic_field(value: Any) -> Any:
    """The value if Pydantic's `Field()` made it, or else `None`."""
    kind = getattr(sys.modules.get("pydantic.fields"), "FieldInfo", ())
    return value if isinstance(value, kind) else None


@attrs.frozen
class Field:
    """A parameter of a function, or a field of a class."""

    name: str
    hint: Any
    is_required: bool
    description: str | None = None
    keyword: str | None = attrs.Factory(lambda field: field.name, takes_self=True)
    """What the constructor calls it; `None` if the class computes it."""
    pydantic_default: Any = attrs.field(default=None, converter=pydantic_field)
    """The default, if it is a Pydantic `Field()`, which only Pydantic's own classes read."""


@functools.lru_cache(maxsize=512)
def documentation(docstring: str) -> tuple[str, dict[str, str]]:
    """A docstring's description, and what it says of each parameter or attribute."""
    text = inspect.cleandoc(docstring)
    if "\n" not in text and ":param" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(docstring)
    notes = {note.arg_name: note.description for note in parsed.params if note.description}
    if not notes:
        return text, notes
    # Only the parameters are taken out: a warning or an example is for the model, too.
    sections = [
        f"{part.args[0].capitalize()}: {part.description}"
        for part in parsed.meta
        if part.description and part not in parsed.params
    ]
    return "\n\n".join([(parsed.description or "").strip(), *sections]).strip(), notes


def class_documentation(cls: type) -> tuple[str, dict[str, str]]:
    docstring = vars(cls).get("__doc__") or ""
    is_generated = docstring.startswith((f"{cls.__name__}(", "An enumeration."))
    return documentation("" if is_generated else docstring)


def resolved(hint: Any, owner: Any) -> Any:
    """A hint with its quoted names looked up where the function or class `owner` was defined."""
    module = sys.modules.get(getattr(owner, "__module__", ""))
    names = getattr(owner, "__globals__", None) or getattr(module, "__dict__", {})
    local: dict[str, Any] = {p.__name__: p for p in getattr(owner, "__type_params__", ())}
    if isinstance(owner, type):
        local |= {name: value for name, value in vars(owner).items() if isinstance(value, type)}
        local[owner.__name__] = owner
    elif inspect.isfunction(owner):
        for name, cell in zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True):
            with suppress(ValueError):  # the variable is not set yet
                local[name] = cell.cell_contents
    holder = type("Holder", (), {"__annotations__": {"hint": hint}})
    try:
        return get_type_hints(holder, names, local, include_extras=True)["hint"]
    except (NameError, AttributeError, SyntaxError) as error:
        raise TypeError(
            f"the hint {hint!r} cannot be resolved ({error}). Define or import it in the module."
        ) from None


def is_record(cls: Any) -> bool:
    return isinstance(cls, type) and (
        dataclasses.is_dataclass(cls)
        or attrs.has(cls)
        or hasattr(cls, "__required_keys__")
        or (issubclass(cls, tuple) and hasattr(cls, "_fields"))
    )


def fields_of(record: Any) -> list[Field]:
    """The fields of a dataclass, attrs class, TypedDict or NamedTuple, which may be generic."""
    cls: Any = get_origin(record) or record
    notes = class_documentation(cls)[1]
    bindings = dict(_bindings(record))
    declared = {
        name: (hint, base)
        for base in reversed(cls.__mro__)
        for name, hint in inspect.get_annotations(base).items()
    }
    for base in bindings:
        if base not in cls.__mro__:  # a TypedDict copies its bases' hints, and inherits nothing
            hints = inspect.get_annotations(base).items()
            declared |= {name: (hint, base) for name, hint in hints if declared[name][0] is hint}

    def field(name: str, is_required: bool, keyword: str | None, given: Any = None) -> Field:
        hint, owner = declared.get(name, (getattr(given, "type", None) or Any, cls))
        if isinstance(hint, str):  # Python 3.10 cannot resolve a quoted InitVar
            hint = re.sub(r"^(?:dataclasses\.)?InitVar\[(.*)\]$", r"\1", hint)
        hint = resolved(hint, owner) if keyword else Any
        hint = hint.type if isinstance(hint, dataclasses.InitVar) else hint
        # A TypedDict cannot see these marks for itself when its hints are strings.
        while (mark := getattr(get_origin(hint), "_name", None)) in _MARKS:
            hint, is_required = get_args(hint)[0], _MARKS[mark] or is_required
            is_required = is_required and mark != "NotRequired"
        note = getattr(given, "metadata", {}).get("description") or notes.get(name)
        hint = _substituted(hint, bindings.get(owner, {}))
        default = getattr(given, "default", getattr(cls, "_field_defaults", {}).get(name))
        return Field(name, hint, is_required, note, keyword, default)

    if attrs.has(cls):
        return [
            field(a.name, a.default is attrs.NOTHING, a.alias if a.init else None, a)
            for a in attrs.fields(cls)
        ]
    if hasattr(cls, "__dataclass_fields__"):
        taken = inspect.signature(cls).parameters  # with InitVars, and no ClassVars
        stored = {f.name for f in dataclasses.fields(cls)}
        return [
            field(name, taken[name].default is inspect.Parameter.empty, name, f)
            if name in taken
            else field(name, False, None)
            for name, f in cls.__dataclass_fields__.items()
            if name in taken or name in stored
        ]
    if hasattr(cls, "__required_keys__"):
        return [field(name, name in cls.__required_keys__, name) for name in cls.__annotations__]
    return [field(name, name not in cls._field_defaults, name) for name in cls._fields]


_MARKS = {"Required": True, "NotRequired": False, "ReadOnly": False, "Final": False}


def _bindings(record: Any) -> Iterator[tuple[type, dict[Any, Any]]]:
    """What the type variables stand for in a class, and then in each of its generic bases."""
    cls = get_origin(record) or record
    variables = dict(zip(getattr(cls, "__parameters__", ()), get_args(record), strict=False))
    if variables:
        yield cls, variables
    for base in vars(cls).get("__orig_bases__", getattr(cls, "__bases__", ())):
        if get_origin(base) not in (Generic, Protocol):
            yield from _bindings(_substituted(base, variables))


def _substituted(hint: Any, variables: dict[Any, Any]) -> Any:
    if isinstance(hint, TypeVar):
        return variables.get(hint, hint)
    if variables and get_origin(hint) and (free := getattr(hint, "__parameters__", ())):
        return hint[tuple(variables.get(variable, variable) for variable in free)]
    return hint
