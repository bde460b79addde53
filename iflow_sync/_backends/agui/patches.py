"""JSON Patch in two ways that `jsonpatch` lacks, neither of which copies the whole document."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from jsonpatch import JsonPatch, JsonPatchException
from jsonpointer import JsonPointer, JsonPointerException

from ..._base.json import Json

OPERATIONS = ("add", "remove", "replace", "move", "copy", "test")
FAILURES = (
    JsonPatchException,
    JsonPointerException,
    LookupError,
    TypeError,
    ValueError,
    RecursionError,
)


def apply_in_place(document: Any, patch: list[Json], copy: Callable[[Any], Any]) -> Any:
    """Apply the whole patch, or raise one of `FAILURES` and leave the document as it was."""
    undo: list[Callable[[], object]] = []
    try:
        for operation in patch:
            for step in _steps(document, operation, copy):
                reverse = _reversal(document, step)
                document = _apply(document, step)
                undo.append(reverse)
    except BaseException:
        for reverse in reversed(undo):
            reverse()
        raise
    return document


def apply_to_copy(document: Any, patch: Iterator[Json], copy: Callable[[Any], Any]) -> Any:
    """A patched document that shares all that is unchanged. The patch is known to apply."""
    copies: dict[int, Any] = {}

    def own(value: Any) -> Any:
        if isinstance(value, (dict, list)) and id(value) not in copies:
            value = value.copy()
            copies[id(value)] = value
        return value

    for operation in patch:
        for step in _steps(document, operation, copy):
            pointer = JsonPointer(step["path"])
            parent = document = own(document)
            for part in pointer.parts[:-1]:
                key = pointer.get_part(parent, part)
                parent[key] = own(parent[key])
                parent = parent[key]
            document = _apply(document, step)
    return document


def _steps(document: Any, operation: Json, copy: Callable[[Any], Any]) -> list[Json]:
    """An operation as steps that each change one place."""
    if operation["op"] not in ("move", "copy"):
        return [operation]
    source, path = operation["from"], operation["path"]
    value = document
    if source != "":
        parent, key = _place(document, source)
        value = parent[key]
    if operation["op"] == "copy":
        return [{"op": "add", "path": path, "value": copy(value)}]
    if path == source:
        return []
    if str(path).startswith(f"{source}/"):
        raise ValueError("a value cannot move into itself")
    return [{"op": "remove", "path": source}, {"op": "add", "path": path, "value": value}]


def _apply(document: Any, step: Json) -> Any:
    if step["path"] == "" and step["op"] in ("add", "replace"):
        return step["value"]  # older versions of jsonpatch cannot replace every kind of root
    return JsonPatch([step]).apply(document, in_place=True)


def _place(document: Any, path: str) -> tuple[Any, Any]:
    parent, key = JsonPointer(path).to_last(document)
    if not isinstance(parent, (dict, list)):
        raise TypeError(f"{path} is not in an object or an array")
    return parent, key


def _reversal(document: Any, step: Json) -> Callable[[], object]:
    if step["op"] == "test" or step["path"] == "":
        return lambda: None
    parent, key = _place(document, step["path"])
    if isinstance(parent, list):
        if step["op"] == "add":
            return partial(parent.pop, -1 if key == "-" else key)
        if step["op"] == "remove":
            return partial(parent.insert, key, parent[key])
    elif key not in parent:
        return partial(parent.pop, key)
    return partial(parent.__setitem__, key, parent[key])
