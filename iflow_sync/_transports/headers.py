"""Checks, writes and reads HTTP headers."""

from __future__ import annotations

import math
import re
import time
from base64 import b64encode
from collections.abc import Mapping
from urllib.parse import SplitResult, unquote


def check_headers(headers: Mapping[str, str]) -> None:
    """Raise `ValueError` for a header that cannot be sent, without quoting its value."""
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise ValueError("A header's name holds a space, a colon or a line break. Remove it.")
        if not re.fullmatch(r"(?!\s)[\t -~\xa1-\xff]*", value):
            raise ValueError(
                f"The {name} header holds a line break, a leading space or a character that HTTP "
                "cannot carry. Check api_key= and headers=."
            )


def basic_login(url: SplitResult) -> str:
    """The user and password in a URL, as the value of `Authorization` or `Proxy-Authorization`."""
    login = unquote(f"{url.username}:{url.password or ''}")
    return f"Basic {b64encode(login.encode()).decode()}"


def seconds_to_wait(retry_after: str | None) -> float | None:
    """Read `Retry-After`, which is a number or a date. `None` if it is neither."""
    if not retry_after:
        return None
    from email.utils import mktime_tz, parsedate_tz

    try:
        moment = parsedate_tz(retry_after)
        seconds = max(0.0, mktime_tz(moment) - time.time()) if moment else float(retry_after)
    except (ValueError, OverflowError):
        return None
    return seconds if 0 <= seconds < math.inf else None
