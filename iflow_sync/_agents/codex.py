"""Codex."""

from .profile import Profile


class Codex(Profile):
    name = "Codex"
    program = "codex-acp"
    install = "Install it with `npm install -g @zed-industries/codex-acp`."


PROFILE = Codex
