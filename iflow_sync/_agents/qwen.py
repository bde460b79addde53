"""Qwen Code."""

from __future__ import annotations

from .._json import Json
from .profile import CallState, Launch, Profile, Site, Support, works


class Qwen(Profile):
    name = "Qwen Code"
    program = "qwen"
    install = "Install it with `npm install -g @qwen-code/qwen-code`."
    wire_names = ("qwen-code",)

    def support(self) -> dict[str, Support]:
        return super().support() | works("api_key base_url" if self.launched else "")

    def launch(self, site: Site) -> Launch:
        options = self.options
        env = {
            "OPENAI_API_KEY": options.api_key,
            "OPENAI_BASE_URL": options.base_url,
            "OPENAI_MODEL": options.model,
            "QWEN_USAGE_STATISTICS_ENABLED": "false",
            "QWEN_CODE_DISABLE_PRECONNECT": "1",
        }
        command = [self.program, "--acp", "--approval-mode", "default"]
        return Launch(command, {name: value for name, value in env.items() if value})

    def model_to_select(self) -> str | None:
        return None if self.launched else self.options.model

    def describe(self, call: CallState, frame: Json) -> None:
        call.name = (frame.get("_meta") or {}).get("toolName") or call.name


PROFILE = Qwen
