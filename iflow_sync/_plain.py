"""Python values as JSON, in the form that `_schema.structure` reads back."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import json
from collections.abc import Mapping, Sequence, Set, ValuesView
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

import attrs
import orjson

_OPTIONS = orjson.OPT_NON_STR_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS


def json_text(value: Any) -> str:
    """Write a value as JSON, or raise `TypeError`."""
    try:
        return orjson.dumps(value, _simpler, _OPTIONS).decode()
    except TypeError:  # orjson takes no integer beyond 64 bits, and hides the cause of a failure
        return json.dumps(value, default=_simpler, separators=(",", ":"))


def plain(value: Any) -> Any:
    """A value as dicts, lists and scalars."""
    return json.loads(json_text(value))


def _simpler(value: Any) -> Any:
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
        layout = "index" if value.ndim == 1 or any(value.index.names) else "records"
        return json.loads(value.to_json(orient=layout, date_format="iso", double_precision=15))
    if hasattr(kind, "tolist"):  # NumPy
        return value.tolist()
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, (Decimal, PurePath, UUID, datetime.timedelta)):
        return str(value)
    if isinstance(value, Mapping) or hasattr(kind, "keys"):  # a database row, too
        return dict(value)
    if isinstance(value, (Set, Sequence, ValuesView)) and not isinstance(value, (bytes, bytearray)):
        return list(value)
    raise TypeError(f"A {kind.__name__} cannot be written as JSON. Use text, dicts and lists.")
