"""Qwen Code."""

from .profile import Profile


class Qwen(Profile):
    name = "Qwen Code"
    program = "qwen"
    install = "Install it with `npm install -g @qwen-code/qwen-code`."


PROFILE = Qwen
