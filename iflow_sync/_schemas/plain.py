"""Python values as JSON, in the form that the loaders of `schema` read back."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import json
from collections.abc import Callable, Mapping, Sequence, Set, ValuesView
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

import attrs
import orjson

_OPTIONS = orjson.OPT_NON_STR_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS
_SCALARS = frozenset((str, int, float, bool, type(None)))


def json_text(value: Any) -> str:
    """Write a value as JSON, or raise `TypeError`."""
    try:
        return orjson.dumps(value, simpler, _OPTIONS).decode()
    except TypeError:  # orjson takes no integer beyond 64 bits, and hides the cause of a failure
        return json.dumps(plain(value), separators=(",", ":"))


def has_labels(table: Any) -> bool:
    """Whether the index of a pandas table is more than the default numbering of its rows."""
    index = table.index
    is_range = type(index).__name__ == "RangeIndex"
    return not (is_range and (index.start, index.step, index.name) == (0, 1, None))


def simpler(value: Any) -> Any:
    """A value one step nearer to JSON, or `TypeError`."""
    if isinstance(value, enum.Enum):  # first, since `hasattr` is slow on such a class
        return value.value
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    if attrs.has(kind):
        return attrs.asdict(value, recurse=False)
    if hasattr(kind, "model_dump"):  # Pydantic
        return value.model_dump(mode="json", by_alias=True, round_trip=True)
    if hasattr(kind, "_asdict"):
        return value._asdict()
    if hasattr(kind, "iloc"):  # pandas
        layout = "index" if has_labels(value) else "records"
        if not all(axis.is_unique for axis in value.axes):  # such labels cannot be keys
            layout = "split"
        return json.loads(value.to_json(orient=layout, date_format="iso", double_precision=15))
    if hasattr(kind, "tolist"):  # NumPy
        return _from_numpy(value)
    if isinstance(value, (str, int, float)):  # a subclass
        return json.loads(json.dumps(value))
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, (Decimal, PurePath, UUID, datetime.timedelta)):
        return str(value)
    if isinstance(value, Mapping) or hasattr(kind, "keys"):  # a database row, too
        return dict(value)
    if isinstance(value, (Set, Sequence, ValuesView)) and not isinstance(value, (bytes, bytearray)):
        return list(value)
    raise TypeError(f"A {kind.__name__} cannot be written as JSON. Use text, dicts and lists.")


def _from_numpy(value: Any) -> Any:
    """`tolist` gives a bare integer for a time that `datetime` cannot hold, as in nanoseconds."""
    dtype = getattr(value, "dtype", None)
    is_record = bool(getattr(dtype, "names", None))
    if not is_record and getattr(dtype, "kind", None) not in ("M", "m"):
        return value.tolist()
    if is_record or value.ndim:
        return list(value if value.ndim else value[()])
    return str(value) if type(item := value.tolist()) is int else item


def plain(value: Any, simplify: Callable[[Any], Any] = simpler) -> Any:
    """A copy of a value in dicts, lists and scalars. `simplify` is given any other part."""
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind is dict:
        return {str(plain(key, simplify)): plain(item, simplify) for key, item in value.items()}
    if kind is list or kind is tuple:
        return [plain(item, simplify) for item in value]
    return plain(simplify(value), simplify)
