"""ACP's content blocks, in both directions."""

from __future__ import annotations

from typing import Any

from ..._agents.profile import Profile
from ..._base.json import Json
from ..._data.messages import ToolContent
from ..._data.prompt import Attachment, Prompt
from ..._data.values import Diff


def check_attachments(prompt: Prompt, profile: Profile, capabilities: Json) -> None:
    accepted = capabilities.get("promptCapabilities") or {}
    for file in prompt.attachments:
        if file.kind != "text" and not accepted.get(file.kind):
            raise profile.refuse(f"{file.kind} attachments, such as {file.path}.")


def prompt_blocks(prompt: Prompt, profile: Profile, capabilities: Json) -> list[Json]:
    texts = [prompt.text] if prompt.is_command else profile.inert(prompt.text)
    blocks: list[Json] = [{"type": "text", "text": text} for text in texts if prompt.text]
    if prompt.attachments:
        embeds = (capabilities.get("promptCapabilities") or {}).get("embeddedContext")
        blocks += (
            _block(file, bool(embeds) and profile.embeds_files) for file in prompt.attachments
        )
    return blocks if prompt.is_command else profile.seal(blocks)


def _block(file: Attachment, embeds: bool) -> Json:
    if file.kind != "text":
        return {"type": file.kind, "mimeType": file.mime_type, "data": file.content}
    if not embeds:
        return {"type": "text", "text": f"\n\n{file.inlined()}"}
    from pathlib import Path

    resource = {"uri": Path(file.path).as_uri(), "mimeType": file.mime_type, "text": file.content}
    return {"type": "resource", "resource": resource}


def tool_content(items: list[Any]) -> ToolContent:
    return tuple(map(_tool_part, items))


def _tool_part(item: Json) -> str | Diff | Json:
    if item.get("type") == "diff":
        return Diff(str(item["path"]), item.get("oldText"), item.get("newText") or "")
    block: Json = item["content"] if item.get("type") == "content" else item
    text = block.get("text") if block.get("type") == "text" else None
    return text if isinstance(text, str) else block
