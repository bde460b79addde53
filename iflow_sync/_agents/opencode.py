"""OpenCode."""

from .profile import Profile


class OpenCode(Profile):
    name = "OpenCode"
    program = "opencode"
    install = "Install it with `npm install -g opencode-ai`."


PROFILE = OpenCode
