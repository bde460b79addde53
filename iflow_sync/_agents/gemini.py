"""Gemini CLI."""

from .profile import Profile


class Gemini(Profile):
    name = "Gemini CLI"
    program = "gemini"
    install = "Install it with `npm install -g @google/gemini-cli`."


PROFILE = Gemini
