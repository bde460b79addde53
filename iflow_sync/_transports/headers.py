"""What a request's headers may hold."""

from __future__ import annotations

import re
from collections.abc import Mapping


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
