"""Claude."""

from .profile import Profile


class Claude(Profile):
    name = "Claude"
    program = "claude-agent-acp"
    install = "Install it with `npm install -g @agentclientprotocol/claude-agent-acp`."


PROFILE = Claude
