"""What the client itself says to an agent, and how that is kept out of a resumed history."""

from __future__ import annotations

import re
from collections.abc import Iterable

from .._data.values import HistoryEntry

NUDGE = (
    "Permission to use {} was denied. Do not try it again. Go on without it, and answer my last "
    "request as well as you can."
)
OUTPUT_INSTRUCTIONS = (
    "\n\nWhen you have finished, make your last message one JSON value and nothing else. "
    "It must match this JSON Schema:\n{}"
)
OUTPUT_REPAIR = (
    "Your answer could not be used: {}\n"
    "Do not repeat your work. Reply with the whole corrected JSON value and nothing else. "
    "It must match this JSON Schema:\n{}"
)


def as_users_saw_it(entries: Iterable[HistoryEntry]) -> list[HistoryEntry]:
    """The other end stores each follow-up as a prompt, though it was part of one turn."""
    instructions = OUTPUT_INSTRUCTIONS.format("")
    follow_ups = [template.split("{}")[:2] for template in (NUDGE, OUTPUT_REPAIR)]
    kept: list[HistoryEntry] = []
    is_followed_up = False
    for entry in entries:
        if entry.role == "user":
            text = entry.text
            is_followed_up = any(text.startswith(a) and b in text for a, b in follow_ups)
            if is_followed_up:
                continue
            if instructions in text:
                text = re.sub(f"{re.escape(instructions)}.*", "", text)
                said = {"type": "text", "text": text}
                entry = HistoryEntry("user", (said, *entry.content[1:]), text)
        elif is_followed_up and kept and kept[-1].role == entry.role:
            before = kept.pop()
            texts = filter(None, (before.text.rstrip("\n"), entry.text.lstrip("\n")))
            entry = HistoryEntry(entry.role, before.content + entry.content, "\n\n".join(texts))
        kept.append(entry)
    return kept
