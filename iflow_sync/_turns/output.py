"""Typed output: asking for it, checking the answer, and asking for repairs."""

from __future__ import annotations

from typing import Any

from .._base.errors import OutputError
from .._base.json import dumps
from .._data.prompt import Prompt
from .._schemas.json_in_text import Candidate, candidates
from .._schemas.json_schema import types_of
from .._schemas.schema import shape_of
from .follow_ups import OUTPUT_INSTRUCTIONS, OUTPUT_REPAIR
from .turn import Turn

MOST_REPAIRS = 2


class Output:
    """The review of one turn."""

    def __init__(self, hint: Any) -> None:
        try:
            self._shape = shape_of(hint)
        except TypeError as error:
            raise TypeError(f"output= cannot be used: {error}") from None
        self._schema = dumps(self._shape.schema).decode()
        self.instructions = OUTPUT_INSTRUCTIONS.format(self._schema)
        self._repairs = 0

    def __call__(self, turn: Turn) -> None:
        try:
            value = self.read(turn.final)  # what came before a tool call is a draft
        except ValueError as problem:
            if self._repairs < MOST_REPAIRS:
                self._repairs += 1
                turn.send(Prompt(OUTPUT_REPAIR.format(problem, self._schema)))
            else:
                message = (
                    f"The answer does not fit output=, even after {MOST_REPAIRS} repairs: "
                    f"{problem}. Its text is in .partial. Try a simpler type, or another model."
                )
                turn.fail(OutputError(message, partial=turn.last_passage))
        else:
            turn.accept(value)

    def read(self, text: str) -> Any:
        """The value that a text gives as its answer, or a `ValueError` that says why not."""
        found = list(candidates(text))
        if any(one.is_fenced for one in found):
            found = [one for one in found if not one.is_mentioned]
        rivals = [one for one in found if self._is_attempt(one)] or found
        try:  # now, since loading uses the values up
            differ = any(one.value != rivals[0].value for one in rivals[1:])
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        # Each must fit: a draft or an example must not stand in for an answer that went wrong.
        values = [self._load(one) for one in rivals]
        if all(one.may_be_prose for one in rivals):
            raise ValueError("it has no JSON value that stands apart from its prose")
        if differ:
            raise ValueError("it has several different JSON values")
        return values[0]

    def _load(self, candidate: Candidate) -> Any:
        if candidate.problem:
            raise ValueError(candidate.problem)
        return self._shape.load(candidate.value)

    def _is_attempt(self, candidate: Candidate) -> bool:
        """Whether a value is of the kind that was asked for, even if it does not fit."""
        schema, value = self._shape.schema, candidate.value
        if candidate.problem:
            return True
        types = types_of(schema)
        if isinstance(value, dict):
            keys = schema.get("properties")
            return "object" in types and not (keys and value and value.keys().isdisjoint(keys))
        return "array" in types if isinstance(value, list) else bool({*types} - {"object", "array"})
