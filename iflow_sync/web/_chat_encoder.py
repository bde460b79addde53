"""A turn as the chat API's events, in the shape of `AGUIEncoder`."""

from __future__ import annotations

from collections.abc import Iterable

from .._backends.chat_events import HEARTBEAT, done, encode, error_body, frame, text_frame
from .._data.messages import AssistantMessage, ErrorMessage, Message, PermissionRequest
from .._data.reply import Reply
from ._public_errors import public


class ChatEncoder:
    def __init__(self) -> None:
        self.requests: dict[str, PermissionRequest] = {}
        """The permission requests that were sent, by the id that answers each."""

    def start(self) -> bytes:
        return HEARTBEAT  # servers hold the headers back until the first bytes

    def encode(self, messages: Iterable[Message]) -> bytes:
        frames = []
        for message in messages:
            if type(message) is AssistantMessage and not (message.thought or message.agent_info):
                frames.append(text_frame(message.text))
            elif type(message) is not ErrorMessage and (event := encode(message)):
                if type(message) is PermissionRequest:
                    self.requests[event[1]["id"]] = message
                frames.append(frame(*event))
        return b"".join(frames)

    def finish(self, reply: Reply) -> bytes:
        return frame(*done(reply))

    def fail(self, error: BaseException) -> bytes:
        return frame("error", error_body(public(error)))
