"""Type hints as JSON Schemas and strict loaders, for tool arguments and typed output.

One walk over a hint makes both, so that what the model is told and what is checked cannot differ.
Nothing is coerced: "1" is no int, 1 is no bool, and a key that the type lacks is an error.

A loader uses up its data: each item of an array is replaced by its value. So a large answer is
never in memory twice, and loading it gives the garbage collector no reason to run.
"""

from __future__ import annotations

import collections.abc as abc
import datetime
import enum
import functools
import math
import types
from collections.abc import Callable, Iterable
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin
from uuid import UUID

import msgspec
from attrs import evolve

from .._base.json import Json, dumps
from .hints import Field, class_documentation, fields_of, is_record
from .json_schema import MOST_PROBLEMS, Mismatch, Problem, Shape, expected, portable
from .plain import plain
from .records import record_loader

_Load = Callable[[Any], Any]
_NULL = type(None)
_SCALARS = {str: "string", bool: "boolean", int: "integer", float: "number", _NULL: "null"}
_COLLECTIONS: dict[Any, type] = {
    **dict.fromkeys((list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable), list),
    **dict.fromkeys((set, abc.Set, abc.MutableSet), set),
    frozenset: frozenset,
}
_LARGEST_EXACT_FLOAT = 2**53
_copy: _Load = msgspec.to_builtins  # of plain data, a deep copy


def shape_of(hint: Any) -> Shape:
    """The schema and loader of a type, or a `TypeError` if it has none.

    The loader uses up its data.
    """
    return _cached(_whole_type, hint)


def arguments_shape(parameters: tuple[Field, ...]) -> Shape:
    return _cached(_whole_arguments, parameters)


def _cached(make: Callable[[_Walk, Any], Shape], subject: Any) -> Shape:
    try:
        hash(subject)
    except TypeError:
        return _finished.__wrapped__(make, subject, "")
    return _finished(make, subject, repr(subject))  # unions in any order are equal


@functools.lru_cache(maxsize=512)
def _finished(make: Callable[[_Walk, Any], Shape], subject: Any, _spelling: str) -> Shape:
    shape = make(walk := _Walk(), subject)

    def load(data: Any) -> Any:
        try:
            return shape.load(data)
        except RecursionError:
            raise Mismatch(((), "is nested too deeply")) from None

    return Shape(portable({**shape.schema, "$defs": walk.definitions}), load)


def _whole_type(walk: _Walk, hint: Any) -> Shape:
    return walk.shape(hint)


def _whole_arguments(walk: _Walk, parameters: tuple[Field, ...]) -> Shape:
    shape = walk.fields(parameters, dict, null_is_absent=True)
    return Shape(shape.schema, lambda data: shape.load(_copy(data)))  # the turn's record has them


class _Walk:
    def __init__(self) -> None:
        self.definitions: Json = {}
        self._named: dict[Any, Shape] = {}

    def shape(self, hint: Any) -> Shape:
        hint = _NULL if hint is None else hint
        origin, arguments = get_origin(hint) or hint, get_args(hint)
        if hint is Any or hint is object:
            return Shape({}, lambda data: data, frozenset((*_SCALARS, list, dict)))
        if origin is Annotated:
            return self._annotated(hint)
        if origin in (Union, types.UnionType):
            return self._union(arguments)
        if origin is Literal:
            return _choice(arguments)
        if isinstance(hint, TypeVar):
            return self.shape(hint.__bound__ or Any)
        if hasattr(hint, "__supertype__"):  # a NewType
            return self.shape(hint.__supertype__)
        if type(hint).__name__ == "TypeAliasType":
            return self._by_reference(hint, lambda: self.shape(hint.__value__))
        if isinstance(origin, type):
            if origin in _SCALARS:
                return _scalar(origin)
            if origin in _TEXTS:
                return _TEXTS[origin]
            if issubclass(origin, enum.Enum):
                return _choice(origin)
            if hasattr(origin, "__get_pydantic_core_schema__") or hasattr(
                origin, "__pydantic_validator__"
            ):
                return self._pydantic(hint)
            if is_record(origin):
                return self._by_reference(hint, lambda: self._record(hint, origin))
            if origin is tuple and arguments and arguments[-1] is not ...:
                return self._tuple(arguments)
            if origin is tuple or origin in _COLLECTIONS:
                return self._array(_COLLECTIONS.get(origin, tuple), *arguments[:1])
            if origin in (dict, abc.Mapping, abc.MutableMapping):
                return self._mapping(*arguments)
        raise TypeError(
            f"{getattr(hint, '__name__', None) or type(hint).__name__ + ' instance'} is not a type "
            "that JSON can carry. Use str, int, float, bool, list, dict, a dataclass or the like."
        )

    def fields(self, fields: Iterable[Field], make: Any, *, null_is_absent: bool = False) -> Shape:
        properties, shapes, computed = {}, [], set()
        for field in fields:
            if field.keyword is None:
                computed.add(field.name)
                continue
            if field.pydantic_default:
                raise TypeError(
                    "Pydantic's Field() is no default here. Put it in the hint, as in "
                    f"`{field.name}: Annotated[int, Field(le=10)] = 5`."
                )
            try:
                shape = self.shape(field.hint)
            except TypeError as error:
                raise TypeError(f"{field.name}: {error}") from None
            note = {"description": field.description} if field.description else {}
            properties[field.name] = note | shape.schema
            shapes.append((field, shape))
        load = record_loader(shapes, computed, make, null_is_absent=null_is_absent)
        required = [field.name for field, _ in shapes if field.is_required]
        schema = {"type": "object", "properties": properties, "required": required}
        return Shape({**schema, "additionalProperties": False}, load)

    def _record(self, hint: Any, cls: type) -> Shape:
        return _described(self.fields(fields_of(hint), cls), class_documentation(cls)[0])

    def _by_reference(self, hint: Any, make: Callable[[], Shape]) -> Shape:
        """The shape of a type that may contain itself."""
        if hint not in self._named:
            name = f"{hint.__name__}{len(self._named) or ''}"
            reference = {"$ref": f"#/$defs/{name}"}
            self._named[hint] = Shape(reference, lambda data: shape.load(data))
            shape = make()
            self.definitions[name] = shape.schema
            self._named[hint] = Shape(reference, shape.load)
        return self._named[hint]

    def _annotated(self, hint: Any) -> Shape:
        inner, *notes = get_args(hint)
        homes = {type(note).__module__.partition(".")[0] for note in notes}
        has_rules = not homes.isdisjoint(("pydantic", "annotated_types"))
        shape = self._pydantic(hint) if has_rules else self.shape(inner)
        return _described(shape, " ".join(note for note in notes if isinstance(note, str)))

    def _union(self, hints: tuple[Any, ...]) -> Shape:
        members = list(map(self.shape, hints))
        others = [m for m, hint in zip(members, hints, strict=True) if hint is not _NULL]
        # A number, a boolean or null stays what it is. Text may fit an earlier member, as a date.
        kept = others[0].kept | {hint for hint in (bool, int, float, _NULL) if hint in hints}

        def load(data: Any) -> Any:
            if type(data) in kept:
                return data
            problems: list[Problem] = []
            for number, member in enumerate(others, 1):
                try:
                    return member.load(data if number == len(others) else _copy(data))
                except Mismatch as mismatch:
                    problems += [(p, f"or {t}" if problems else t) for p, t in mismatch.args]
            raise Mismatch(*problems)

        return Shape({"anyOf": [member.schema for member in members]}, load, kept)

    def _array(self, make: type, hint: Any = Any) -> Shape:
        item = self.shape(hint)
        kept = item.kept

        def load(data: Any) -> Any:
            if type(data) is not list:
                raise expected("an array", data)
            for part in data:
                if type(part) not in kept:
                    _load_each(data, enumerate(data), item.load)
                    break
            try:
                return data if make is list else make(data)
            except TypeError as error:  # a set of what cannot be hashed
                raise Mismatch(((), str(error))) from None

        return Shape({"type": "array", "items": item.schema}, load)

    def _tuple(self, hints: tuple[Any, ...]) -> Shape:
        items, count = list(map(self.shape, hints)), len(hints)

        def load(data: Any) -> Any:
            if type(data) is not list or len(data) != count:
                raise expected(f"an array of {count} items", data)
            _load_each(data, enumerate(range(count)), lambda i: items[i].load(data[i]))
            return tuple(data)

        schemas = [item.schema for item in items]
        # Some providers refuse an array without `items`, and ignore `prefixItems`.
        kinds: Json = {"items": schemas[0]}
        if schemas.count(schemas[0]) < count:
            kinds = {"prefixItems": schemas, "items": {}}
        return Shape({"type": "array", **kinds, "minItems": count, "maxItems": count}, load)

    def _mapping(self, key_hint: Any = str, value_hint: Any = Any) -> Shape:
        key, value = self.shape(key_hint), self.shape(value_hint)
        load_key, names, is_text = key.load, key.schema, key_hint in (str, Any)
        if key_hint is int:
            load_key = _text("an integer", int).load
            names = {"pattern": "^-?[0-9]+$"}
        elif names.get("type", "string") != "string" or not {"anyOf", "$ref"}.isdisjoint(names):
            raise TypeError("JSON's keys are text. Use str, int, a date or an Enum of text.")

        def load(data: Any) -> Any:
            if type(data) is not dict:
                raise expected("an object", data)
            keys = {} if is_text else {name: name for name in data}
            _load_each(keys, keys.items(), load_key)
            _load_each(data, data.items(), value.load)
            return data if is_text else dict(zip(keys.values(), data.values(), strict=True))

        schema = {"type": "object", "additionalProperties": value.schema or True}
        return Shape(schema if is_text else {**schema, "propertyNames": names}, load)

    def _pydantic(self, hint: Any) -> Shape:
        try:
            import pydantic

            from .pydantic_check import pydantic_loader
        except ImportError:
            raise TypeError(f"checking {hint} needs Pydantic. Install it.") from None
        prefix = f"{len(self.definitions)}_"
        try:
            adapter = pydantic.TypeAdapter(hint)
            schema = adapter.json_schema(ref_template=f"#/$defs/{prefix}{{model}}")
        except (pydantic.PydanticUserError, NameError) as error:
            raise TypeError(f"Pydantic has no JSON Schema for {hint}: {error}") from None
        self.definitions |= {prefix + name: part for name, part in schema.pop("$defs", {}).items()}
        return Shape(schema, pydantic_loader(adapter))


def _described(shape: Shape, description: str) -> Shape:
    note = {"description": description} if description else {}
    return evolve(shape, schema=shape.schema | note)


def _load_each(values: Any, parts: Iterable[tuple[str | int, Any]], load: _Load) -> None:
    """Store the value of each part in `values`, at its key."""
    problems: list[Problem] = []
    for key, data in parts:
        try:
            values[key] = load(data)
        except Mismatch as mismatch:
            problems += mismatch.below(key)
            if len(problems) >= MOST_PROBLEMS:
                break
    if problems:
        raise Mismatch(*problems)


def _scalar(kind: type) -> Shape:
    def load(data: Any) -> Any:
        found = type(data)
        if found is kind:
            return data
        # JSON does not tell 2 from 2.0.
        if {found, kind} == {int, float} and abs(data) <= _LARGEST_EXACT_FLOAT and data % 1 == 0:
            return kind(data)
        if found is int and kind is float and math.log10(abs(data)) < 308:
            return float(data)
        raise expected(_SCALARS[kind], data)

    return Shape({"type": _SCALARS[kind]}, load, frozenset([kind]))


def _choice(values: Iterable[Any]) -> Shape:
    spelled = [(plain(value), value) for value in values]
    if not spelled or any(type(data) not in _SCALARS for data, _ in spelled):
        raise TypeError("a Literal or an Enum needs values that are text, numbers or booleans.")
    choices = {(type(data) is bool, data): value for data, value in spelled}
    listed = [data for data, _ in spelled]

    def load(data: Any) -> Any:
        try:
            return choices[type(data) is bool, data]
        except (KeyError, TypeError):
            raise expected(f"one of {dumps(listed).decode()}", data) from None

    kinds = list(dict.fromkeys(_SCALARS[type(data)] for data in listed))
    return Shape({"type": kinds if len(kinds) > 1 else kinds[0], "enum": listed}, load)


def _text(what: str, parse: _Load, **schema: Any) -> Shape:
    def load(data: Any) -> Any:
        try:
            if type(data) is str:
                return parse(data)
        except (ValueError, ArithmeticError):
            pass
        raise expected(what, data)

    return Shape({"type": "string", **schema}, load)


def _moment(kind: Any) -> _Load:
    return lambda text: kind.fromisoformat(text.replace("Z", "+00:00"))  # 3.10 knows no Z


def _decimal(text: str) -> Decimal:
    if not (number := Decimal(text)).is_finite():
        raise ValueError(text)
    return number


_TEXTS: dict[type, Shape] = {
    datetime.date: _text("a date like 2030-12-31", datetime.date.fromisoformat, format="date"),
    datetime.time: _text("a time like 23:59:00", _moment(datetime.time), format="time"),
    datetime.datetime: _text(
        "a time like 2030-12-31T23:59:00Z", _moment(datetime.datetime), format="date-time"
    ),
    UUID: _text("a UUID", UUID, format="uuid"),
    Path: _text("a path", Path),
    Decimal: _text('a number in quotes, like "1.50"', _decimal, pattern=r"^-?[0-9]+(\.[0-9]+)?$"),
}
