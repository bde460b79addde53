"""JSON Schemas as agents need them, and checking against one that the user wrote."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any

from attrs import frozen

from .._base.json import Json, dumps, loads

MOST_PROBLEMS = 10
_LONGEST_PROBLEM = 300
_ONE_SCHEMA = ("items", "additionalProperties")
_MANY_SCHEMAS = ("anyOf", "oneOf", "allOf", "prefixItems")
_FOR_ANY_TYPE = {"enum", "const", "anyOf", "oneOf", "allOf", "not", "if", "$ref"}

Problem = tuple[tuple[str | int, ...], str]
"""The path to a part of a value, and what is wrong there."""


class Mismatch(ValueError):
    """A value does not fit its type. The text is meant for the model that wrote the value."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems[:MOST_PROBLEMS])

    def below(self, key: str | int) -> list[Problem]:
        return [((key, *path), text) for path, text in self.args]

    def __str__(self) -> str:
        def line(path: tuple[str | int, ...], text: str) -> str:
            place = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)
            return f"${place}: {text}"[:_LONGEST_PROBLEM]

        return "; ".join(itertools.starmap(line, self.args))


def expected(what: str, data: Any) -> Mismatch:
    if isinstance(data, (dict, list)):
        found = "an object" if isinstance(data, dict) else f"an array of {len(data)} items"
    else:
        found = dumps(data[:60] + "..." * (len(data) > 60) if type(data) is str else data).decode()
    return Mismatch(((), f"expected {what}, not {found}"))


@frozen
class Shape:
    schema: Json
    load: Callable[[Any], Any]
    """Makes a value from plain data, or raises `Mismatch`."""
    kept: frozenset[type] = frozenset()
    """The types of data that are their own value, so that a container need not call `load`."""


def explicit_shape(schema: Mapping[str, Any], what: str) -> Shape:
    if not isinstance(schema, Mapping) or schema.get("type", "object") != "object":
        raise TypeError(f'{what} must be a dict, with "type": "object".')
    try:
        return _explicit_shape(dumps({"type": "object", "properties": {}, **schema}))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} is not a usable JSON Schema: {error}") from None


@functools.lru_cache(maxsize=512)
def _explicit_shape(text: bytes) -> Shape:
    import jsonschema
    import referencing

    schema = loads(text)
    dialect = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        dialect.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(f"{error.json_path}: {error.message}") from None
    # With its default registry, the validator would fetch a `$ref` that is a URL.
    return Shape(portable(schema), checker(dialect(schema, registry=referencing.Registry())))


def checker(validator: Any) -> Callable[[Any], Any]:
    """A loader that returns its data, if a validator of `jsonschema` finds no fault in it."""

    def load(value: Any) -> Any:
        if errors := list(itertools.islice(validator.iter_errors(value), MOST_PROBLEMS)):
            raise Mismatch(*((tuple(error.absolute_path), error.message) for error in errors))
        return value

    return load


def portable(root: Json) -> Json:
    """The same schema for agents that drop `$ref` and `anyOf`: it keeps them only where it must."""

    def rewrite(schema: Any, inside: tuple[str, ...]) -> Any:
        if not isinstance(schema, dict):
            return schema
        schema = {key: part for key, part in schema.items() if key not in ("$defs", "definitions")}
        if (reference := schema.get("$ref")) is not None:
            target = _resolve(root, reference)
            if reference not in inside:
                del schema["$ref"]
                return rewrite(target | schema, (*inside, reference))
            schema = {key: target[key] for key in ("type",) if key in target} | schema
        for key, part in schema.items():
            if key in _ONE_SCHEMA:
                schema[key] = rewrite(part, inside)
            elif key in _MANY_SCHEMAS:
                schema[key] = [rewrite(member, inside) for member in part]
            elif key == "properties":
                schema[key] = {name: rewrite(member, inside) for name, member in part.items()}
        return _without_alternatives(schema) if "anyOf" in schema else schema

    rewritten: Json = rewrite(root, ("#",))
    if b'"$ref"' in dumps(rewritten):
        rewritten |= {key: root[key] for key in ("$defs", "definitions") if key in root}
    return rewritten


def _resolve(root: Json, reference: str) -> Json:
    start, *keys = reference.split("/")
    target: Any = root if start == "#" else None
    for key in keys:
        key = key.replace("~1", "/").replace("~0", "~")
        target = target.get(key) if isinstance(target, dict) else None
    if not isinstance(target, dict):
        raise ValueError(f"the $ref {reference!r} must point into this schema, as '#/$defs/Name'")
    return target


def types_of(schema: Any) -> list[str]:
    """The JSON types that a schema names."""
    named = schema.get("type", []) if isinstance(schema, dict) else []
    return [named] if isinstance(named, str) else list(named)


def _without_alternatives(schema: Json) -> Json:
    members = schema["anyOf"]
    if "type" in schema or not all(map(types_of, members)):
        return schema
    types = [name for member in members for name in types_of(member)]
    typed = {"type": list(dict.fromkeys(types)) if len(set(types)) > 1 else types[0]}
    others = [member for member in members if member != {"type": "null"}]
    rest = {key: part for key, part in schema.items() if key != "anyOf"}
    if len(others) == 1 and _FOR_ANY_TYPE.intersection(others[0]) == {"enum"}:
        nulls = [None] * (len(members) - 1)
        return {**others[0], "enum": [*others[0]["enum"], *nulls], **rest, **typed}
    # Most keywords bear on one type only, so members of different types can share one schema.
    kinds = [name.replace("integer", "number") for name in types]
    if len(set(kinds)) == len(kinds) and all(map(_FOR_ANY_TYPE.isdisjoint, members)):
        return {key: part for member in members for key, part in member.items()} | rest | typed
    if all(member.keys() == {"type"} for member in members):
        return rest | typed
    words = f"{schema.get('description', '')} One of: {dumps(members).decode()}".lstrip()
    return schema | typed | {"description": words}
