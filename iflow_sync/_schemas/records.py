"""Loads a JSON object as the arguments of a class or a function."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from typing import Any

from .hints import Field
from .json_schema import MOST_PROBLEMS, Mismatch, Problem, Shape, expected

_ABSENT = object()


def record_loader(
    shapes: list[tuple[Field, Shape]], computed: set[str], make: type, *, null_is_absent: bool
) -> Callable[[Any], Any]:
    """`computed` names the keys that are passed over, since `make` works them out."""
    fields = [field for field, _ in shapes]
    steps = [
        (field.name, shape.kept if field.is_required else shape.kept | {type(_ABSENT)}, shape.load)
        for field, shape in shapes
    ]
    names = [field.name for field in fields]
    # Models write null for a parameter that they mean to leave out.
    omissible = {field.name for field in fields if null_is_absent and not field.is_required}
    are_known = frozenset((*names, *computed)).issuperset
    is_unknown = f"is not one of the keys ({', '.join(names)})"
    keywords = {field.name: field.keyword or "" for field in fields}
    has_other_keys = bool(computed) or list(keywords.values()) != names
    # Arguments by place cost half as much as by name.
    is_ordered = len(names) > 1 and not computed and _takes_in_order(make, [*keywords.values()])
    in_order, count = operator.itemgetter(*names) if is_ordered else None, len(names)

    def load(data: Any) -> Any:
        if type(data) is not dict:
            raise expected("an object", data)
        problems: list[Problem] = []
        for name, kept, load_item in steps:
            item = data.get(name, _ABSENT)
            if type(item) in kept:
                continue
            if item is _ABSENT:
                problems.append(((name,), "is missing"))
                continue
            try:
                data[name] = load_item(item)
            except Mismatch as mismatch:
                if item is None and name in omissible:
                    del data[name]
                else:
                    problems += mismatch.below(name)
        if not are_known(data):
            unknown = [name for name in data if not are_known([name])][:MOST_PROBLEMS]
            problems += [((name,), is_unknown) for name in unknown]
        if problems:
            raise Mismatch(*problems)
        try:
            if in_order and len(data) == count:
                return make(*in_order(data))
            if has_other_keys:
                data = {keywords[name]: item for name, item in data.items() if name in keywords}
            return make(**data)
        except (ValueError, TypeError, AssertionError) as error:  # the class's own checks
            raise Mismatch(((), str(error.args[0] if error.args else repr(error)))) from None

    return load


def _takes_in_order(make: type, keywords: list[str]) -> bool:
    if issubclass(make, dict):
        return False
    taken = inspect.signature(make, follow_wrapped=False).parameters.values()
    return keywords == [p.name for p in taken if p.kind is p.POSITIONAL_OR_KEYWORD]
