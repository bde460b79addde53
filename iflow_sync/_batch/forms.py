"""Forms of a user's values, functions and types that are the same in the next process.

They are made of what the user wrote, and not of the schemas and defaults that we derive from it,
so that a stored checkpoint still matches after an upgrade.
"""

from __future__ import annotations

import dataclasses
import datetime
import functools
import inspect
import re
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin
from uuid import UUID

import attrs

from .._base.secrets import secret_values
from .._schemas.hints import fields_of, is_record, pydantic_field
from .._tools.definition import SETTINGS_ATTRIBUTE

_WRITTEN = (bytes, Decimal, UUID, PurePath, datetime.date, datetime.time, datetime.timedelta)
_FIELD_SETTINGS = ("title", "description", "examples", "json_schema_extra", "validation_alias")
_URL = re.compile(r"(?i)(https?|wss?)://\S+")
_PASSWORD = re.compile(r"(://[^/@:]*):[^/@]*@")


class Forms:
    """Of a batch's options, without what differs from run to run; of a job's own, exactly."""

    def __init__(self, *, is_exact: bool) -> None:
        self.is_partial = False
        """Something had no lasting form, so that equal forms do not prove equal values."""
        self._is_exact = is_exact
        self._drops_keys = False
        self._open: set[int] = set()

    def of_option(self, name: str, value: Any) -> Any:
        # Elsewhere, as in a tool's arguments, something called "key" may say what to look up.
        self._drops_keys = not self._is_exact and name in ("headers", "env", "mcp_servers")
        return self.of(value)

    def of(self, value: Any) -> Any:
        if isinstance(value, Enum):
            return self.of(value.value)
        if isinstance(value, str):
            return value if self._is_exact or not _URL.fullmatch(value) else _keyless(value)
        if value is None or isinstance(value, (int, float)):
            return value
        if isinstance(value, _WRITTEN):
            return repr(value) if isinstance(value, bytes) else str(value)
        if id(value) in self._open:  # it holds itself
            return None
        self._open.add(id(value))
        try:
            return self._compound(value)
        finally:
            self._open.remove(id(value))

    def _compound(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            pairs = (p for p in list(value.items()) if not (self._drops_keys and _is_key(*p)))
            return sorted(([self.of(name), self.of(item)] for name, item in pairs), key=str)
        if isinstance(value, Set):
            return sorted(map(self.of, value), key=str)
        if isinstance(value, (list, tuple)):
            return list(map(self.of, value))
        marks = getattr(value, "__dict__", {}).get(SETTINGS_ATTRIBUTE)
        if isinstance(value, functools.partial):
            return self.of([value.func, value.args, value.keywords, marks])
        if marks is not None and hasattr(value, "__wrapped__"):  # as the partial that `tool` makes
            return self.of([value.__wrapped__, (), {}, marks])
        if _is_ours(value) and inspect.isroutine(value):
            return "built in"
        if _is_ours(type(value)) and attrs.has(type(value)):
            # A field that is left alone is left out, so that a later release may add one.
            given = attrs.asdict(value, recurse=False, filter=lambda f, v: v and v != f.default)
            return self.of(given)
        if dataclasses.is_dataclass(type(value)):
            return self.of(
                {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
            )
        if attrs.has(type(value)):
            return self.of(attrs.asdict(value, recurse=False))
        if inspect.isfunction(value) and "<" not in value.__qualname__ and not value.__closure__:
            return [value.__name__, _words(value.__doc__)]
        self.is_partial = True
        if _is_ours(type(value)):
            return None
        name = str(getattr(value, "__name__", type(value).__name__))
        doc = _words(value.__doc__) if inspect.isfunction(value) or inspect.ismethod(value) else ""
        return [name, doc, _clues(value, 3) if self._is_exact else None]


def type_form(hint: Any, within: tuple[Any, ...] = ()) -> Any:
    if hint in within:
        return within.index(hint)
    cls, inner = get_origin(hint) or hint, functools.partial(type_form, within=(*within, hint))
    if isinstance(cls, type) and issubclass(cls, Enum):
        return Forms(is_exact=True).of(list(cls))
    if is_record(cls):
        fields = [
            (f.name, f.hint, f.is_required, f.description, f.pydantic_default)
            for f in fields_of(hint)
        ]
    elif isinstance(cls, type) and hasattr(cls, "model_fields"):  # Pydantic's
        named = cls.model_fields.items()
        fields = [(name, f.annotation, f.is_required(), None, f) for name, f in named]
    elif isinstance(hint, (str, int, float, Enum)):  # in a Literal or an Annotated
        return Forms(is_exact=True).of(hint)
    elif cls is Annotated:
        return ["Annotated", *map(inner, get_args(hint)), *_rules(*hint.__metadata__)]
    elif hasattr(cls, "__supertype__") or type(cls).__name__ == "TypeAliasType":
        meaning = getattr(cls, "__supertype__", None) or cls.__value__
        return [cls.__name__, inner(meaning), *map(inner, get_args(hint))]
    else:
        name = "Union" if cls in (Union, UnionType) else getattr(cls, "__name__", None)
        return [name, *map(inner, get_args(hint))]
    doc = vars(cls).get("__doc__") or ""
    return [
        "" if doc.startswith(f"{cls.__name__}(") else _words(doc),  # Python wrote that one
        *(
            [name, inner(kind), must, _words(note), *_rules(field)]
            for name, kind, must, note, field in fields
        ),
    ]


def _rules(*notes: Any) -> list[Any]:
    """The settings of each Pydantic `Field()` or constraint, as far as they were given."""
    found = []
    for note in notes:
        names: Iterable[str] = ()
        if pydantic_field(note):
            names = _FIELD_SETTINGS
            found += _rules(*note.metadata)
        elif dataclasses.is_dataclass(note):
            names = [field.name for field in dataclasses.fields(note)]
        elif type(note).__module__.startswith("pydantic."):
            names = sorted(getattr(note, "__dict__", ()))
        for name in names:
            if (value := getattr(note, name, None)) is not None:
                value = (value.pattern, value.flags) if isinstance(value, re.Pattern) else value
                # An exact form would hold the state of a validator, which differs between runs.
                found.append([name, Forms(is_exact=False).of(value)])
    return found


def _clues(value: Any, depth: int) -> Any:
    """The names and numbers within a closure or an object, which often say whose job it is."""
    if isinstance(value, (str, int, UUID, PurePath)):
        return str(value)
    parts: dict[Any, Any] = {}
    if depth == 0 or inspect.ismodule(value) or isinstance(value, type):
        return None
    if inspect.ismethod(value):
        return _clues(value.__self__, depth - 1)
    if inspect.isfunction(value):
        parts |= enumerate(value.__defaults__ or ())
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # the variable is not set yet
                parts[name] = cell.cell_contents
    elif dataclasses.is_dataclass(value) or attrs.has(type(value)) or hasattr(value, "_fields"):
        parts = {name: getattr(value, name, None) for name in getattr(value, "__match_args__", ())}
    parts |= value if isinstance(value, dict) else getattr(value, "__dict__", {})
    named = ((name, part) for name, part in parts.items() if isinstance(name, (str, int)))
    return {str(name): _clues(part, depth - 1) for name, part in named}


def _keyless(url: str) -> str:
    place, _, query = _PASSWORD.sub(r"\1@", url).partition("?")
    kept = [pair for pair in query.split("&") if not _is_key(*pair.partition("=")[::2])]
    return f"{place}?{'&'.join(kept)}"


def _is_key(name: Any, value: Any) -> bool:
    return isinstance(name, str) and isinstance(value, str) and bool(secret_values({name: value}))


def _is_ours(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).startswith("iflow_sync.")


def _words(text: str | None) -> str:
    return " ".join((text or "").split())  # Python versions indent a docstring differently
