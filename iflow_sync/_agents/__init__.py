"""What differs between ACP agents: one profile each, and how to choose and start one."""

from __future__ import annotations

import importlib
from collections.abc import Iterator

from .._base.json import Json
from .profile import Profile

NAMES = ("iflow", "qwen", "claude", "opencode", "gemini", "codex")
"""In order of preference. Each is a module or a package here that has a `PROFILE`."""

DEMO = "demo"


def profile_named(name: str) -> type[Profile]:
    if name not in (*NAMES, DEMO):
        raise ValueError(
            f"There is no agent {name!r}. Use {', '.join(NAMES)} or {DEMO}, "
            "or give a command line as a list, such as ['qodercli', '--acp']."
        )
    profile: type[Profile] = importlib.import_module(f"{__name__}.{name}").PROFILE
    return profile


def real_profiles() -> Iterator[type[Profile]]:
    return map(profile_named, NAMES)


def profile_recognising(hello: Json) -> type[Profile]:
    """The profile for an agent that answered `initialize` with this."""
    profiles = map(profile_named, (DEMO, *NAMES))
    return next((profile for profile in profiles if profile.recognises(hello)), Profile)
