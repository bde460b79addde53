"""Checks data with Pydantic, and has it coerce nothing."""

from __future__ import annotations

import datetime
import functools
import json
from collections.abc import Callable, Iterator
from typing import Any
from uuid import UUID

import pydantic

from .._base.json import Json, dumps
from .json_schema import Mismatch, checker

_SCALAR_ERRORS = ("int_type", "float_type", "bool_type", "string_type")
_NUMBERS = ("int", "float", "bool")
_NEVER_NUMERALS = ("date", "time", "datetime", "list", "set", "tuple", "dict", "model")
_FORMATS = {
    "date": datetime.date,
    "time": datetime.time,
    "date-time": datetime.datetime,
    "duration": datetime.timedelta,
    "uuid": UUID,
}
# Pydantic checks these in any mode, and jsonschema reads them differently.
_LEFT_TO_PYDANTIC = ("pattern", "multipleOf", "uniqueItems")


def pydantic_loader(adapter: pydantic.TypeAdapter[Any]) -> Callable[[Any], Any]:
    """In strict mode, only JSON text may spell a date, a set or an Enum.

    A "before" or "wrap" validator passes on Python values, so strict mode refuses right answers.
    Lax mode then makes the value, and the JSON Schema refuses what it would have coerced.
    """
    may_be_lax = functools.cache(lambda: _may_be_lax(adapter.core_schema))
    type_check = functools.cache(lambda: _type_check(adapter.json_schema()))

    def load(data: Any) -> Any:
        text = dumps(data)
        try:
            try:
                return adapter.validate_json(text, strict=True)
            except pydantic.ValidationError as error:
                if not (may_be_lax() and any(map(_wants_python_value, error.errors()))):
                    raise
            value = adapter.validate_json(text, strict=False)
        except pydantic.ValidationError as error:
            raise Mismatch(*((e["loc"], e["msg"]) for e in error.errors())) from None
        type_check()(data)
        return value

    return load


def _may_be_lax(core_schema: Any) -> bool:
    parts = list(_parts(core_schema))
    has_need = any(part.get("type") in ("function-before", "function-wrap") for part in parts)
    unions = (part["choices"] for part in parts if part.get("type") == "union")
    return has_need and not any(map(_may_take_text_for_a_number, unions))


def _parts(schema: Any) -> Iterator[Json]:
    if isinstance(schema, dict):
        yield schema
        schema = list(schema.values())
    for part in schema if isinstance(schema, (list, tuple)) else ():
        yield from _parts(part)


def _may_take_text_for_a_number(choices: list[Any]) -> bool:
    """As `float | Decimal` would with "0.10", which its JSON Schema allows."""
    cores = [next(p for p in _parts(choice) if "function" not in p) for choice in choices]
    kinds = {core.get("type") for core in cores if core != {"type": "str"}}
    return bool(kinds & set(_NUMBERS) and kinds - {*_NUMBERS, *_NEVER_NUMERALS})


def _wants_python_value(error: Any) -> bool:
    if error["type"] in _SCALAR_ERRORS:
        return "[key]" in error["loc"]
    return bool(error["type"].endswith(("_type", "is_instance_of")))


def _type_check(schema: Json) -> Callable[[Any], Any]:
    import jsonschema

    formats = jsonschema.FormatChecker(())
    for name, kind in _FORMATS.items():
        formats.checks(name, ValueError)(functools.partial(_spells, pydantic.TypeAdapter(kind)))
    schema = json.loads(dumps(schema), object_hook=_for_types)
    return checker(jsonschema.Draft202012Validator(schema, format_checker=formats))


def _spells(adapter: pydantic.TypeAdapter[Any], data: Any) -> bool:
    return type(data) is not str or adapter.validate_json(dumps(data), strict=True) is not None


def _for_types(schema: Json) -> Json:
    if not isinstance(schema.get("type"), str):
        return schema
    if "properties" in schema:  # an unlisted key may be a field's other name, and go unchecked
        schema.setdefault("additionalProperties", False)
    if keyed := schema.pop("patternProperties", None):
        schema["additionalProperties"] = {"anyOf": list(keyed.values())}
    return {key: part for key, part in schema.items() if key not in _LEFT_TO_PYDANTIC}
