"""Finds the endpoint, key and model for an iFlow that the library starts."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from attrs import field, frozen

from ..._base.errors import AgentError
from ..._base.json import Json
from ..._data.options import Options
from ..settings_files import home_folder, read_settings

COMPATIBLE = "openai-compatible"
_SETTINGS = ("selectedAuthType", "baseUrl", "url", "apiKey", "modelName", "model")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{([^}]+)\})")
_CLOSED_SERVICE = re.compile(r"https?://([^/]*\.)?iflow\.cn(/|$)")


@frozen
class Account:
    method: str | None
    base_url: str | None
    api_key: str | None = field(repr=False)
    model: str | None

    @property
    def is_compatible(self) -> bool:
        return self.method == COMPATIBLE and bool(self.base_url)


def find_account(options: Options, stored: Json) -> Account:
    """Options win over variables, and those over settings. A key stays with its own endpoint."""
    variables = options.environment

    def setting(name: str) -> str | None:
        value = stored.get(name)
        if not isinstance(value, str):
            return None
        return _VARIABLE.sub(lambda found: variables.get(found[1] or found[2], found[0]), value)

    stored_url = setting("baseUrl")
    own_url = _variable(variables, "baseUrl", "url") or stored_url
    url = options.base_url or own_url
    key = options.api_key
    if not key and _is_same(url, own_url):
        key = _variable(variables, "apiKey")
    elif not key and own_url is None:
        key = _variable(options.env, "apiKey")
    if not key and _is_same(url, stored_url):
        key = setting("apiKey")
    is_usable = url and not _CLOSED_SERVICE.match(url)
    return Account(
        options.auth_method_id or (COMPATIBLE if is_usable else None),
        url,
        key,
        options.model or _variable(variables, "modelName", "model") or setting("modelName"),
    )


def stored_settings(options: Options) -> Json:
    """The user's settings file. iFlow itself reports one that cannot be read."""
    if options.remote is not None:
        return {}
    try:
        return read_settings(os.path.join(home_folder(options), ".iflow", "settings.json"))
    except AgentError:
        return {}


def account_variables(variables: Mapping[str, str]) -> list[str]:
    """The variables that hold part of an account, in any of the spellings that iFlow reads."""
    wanted = {f"iflow{name}".lower() for name in _SETTINGS}
    return [name for name in variables if name.lower().replace("_", "") in wanted]


def _variable(variables: Mapping[str, str], *settings: str) -> str | None:
    names = (
        f"{prefix}_{spelling}"
        for setting in settings
        for prefix in ("IFLOW", "iflow")
        for spelling in (setting, re.sub("(?=[A-Z])", "_", setting).upper(), setting.upper())
    )
    return next(filter(None, map(variables.get, names)), None)


def _is_same(first: str | None, second: str | None) -> bool:
    return (first or "").rstrip("/") == (second or "").rstrip("/")
