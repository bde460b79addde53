"""Tells which typed error a failure is, from its code, data and wording together."""

from __future__ import annotations

import re
from typing import Any

from .errors import (
    AgentError,
    AuthError,
    ContextWindowError,
    IFlowError,
    RateLimitError,
    SessionNotFoundError,
)

_AUTH_REQUIRED = -32000  # ACP's code, which plain JSON-RPC servers also use for anything at all
# Digits count as a status only after a word that says so: trace ids hold any digits.
_STATUS = r"""(?:(?:status|status_code|状态|api error)['"]?[ :：]*|(?:^|\n)\s*|\()({})\b"""
_KINDS: list[tuple[type[IFlowError], tuple[int, ...], str, str]] = [
    (
        ContextWindowError,
        (),
        r"context[_ ]?(length|window|overflow)|prompt is too long|content length exceed"
        r"|input token count.*exceeds|range of input length|内容长度超出|上下文.{0,6}超",
        "Start a new conversation, or send less.",
    ),
    (
        RateLimitError,
        (429,),
        _STATUS.format(429) + r"|rate[_ ]?limit|too many requests|concurrency limit"
        r"|resource_exhausted|速率限制|并发限制",
        "Wait and try again, or send fewer requests at once.",
    ),
    (
        AuthError,
        (401, 403),
        _STATUS.format("401|403") + r"|authentication[_ ](required|failed|error)|unauthenticated"
        r"|unauthorized|failed to authenticate|(invalid|incorrect|missing)[_ ](x-)?api[_ -]?key"
        r"|api[_ ]key (is )?(missing|invalid|not)|token has expired|not logged in"
        r"|missing environment variable.*key|密钥无效|token 已过期|认证失败",
        "Check api_key= and base_url=, or log in with the agent's own command.",
    ),
    (
        SessionNotFoundError,
        (),
        r"session\b[^\n]{0,80}not found|(unknown|invalid) session|no (previous )?sessions? found",
        "Check session_id=, and that cwd= is the folder in which the conversation began.",
    ),
    (
        AgentError,
        (),
        r"connection error|fetch failed|econnrefused|enotfound|unable to connect",
        "It cannot reach the model: check base_url= and the network.",
    ),
]


def classify(
    message: str,
    *,
    code: int | str | None = None,
    data: Any = None,
    retry_after: float | None = None,
    account_hint: str = "",
) -> IFlowError:
    """The error for what an agent or a provider reported. `code` may be an HTTP status.

    `account_hint` says where else this agent's endpoint and key come from.
    """
    detail = (data.get("details") or data.get("message")) if isinstance(data, dict) else data
    if isinstance(detail, str) and detail not in message:
        message = f"{message}: {detail}"
    evidence = f"{message}\n{detail}\n{data}\n{code}"
    by_status = [kind for kind in _KINDS if code in kind[1]]
    by_wording = (kind for kind in _KINDS if re.search(kind[2], evidence, re.IGNORECASE))
    fallback = _KINDS[2] if code == _AUTH_REQUIRED and re.search("(?i)auth|key", message) else None
    found = by_status[0] if by_status else next(by_wording, fallback)
    cls, advice = (found[0], f" {found[3]}") if found else (AgentError, "")
    if found and account_hint and cls in (AuthError, AgentError):
        advice += f" {account_hint}"
    text = f"The agent reported: {message.rstrip('. ')}.{advice}"
    return cls(text, code=code, data=data, retry_after=retry_after)
