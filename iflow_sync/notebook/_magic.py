"""`%iflow` and `%%iflow`: one running conversation."""

from __future__ import annotations

import ast
from typing import Any

from IPython.core.error import UsageError
from IPython.core.inputtransformer2 import cell_magic
from IPython.core.magic import no_var_expand

from .._client import Client
from .._data.reply import Reply
from ._live import watch
from ._person import answer, approve

_USAGE = "Use `%iflow new`, `%iflow new agent='demo'`, `%iflow use my_client`, or `%iflow` alone."


class Magic:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._client: Client | None = None
        self._options: dict[str, Any] | None = {}
        """What the conversation is made from, or `None` while the client is the user's."""

    @no_var_expand
    def choose(self, line: str) -> Client | None:
        """Choose the conversation of `%%iflow`.

        %iflow new agent="qwen", cwd="src"    Start one, with any options of Client.
        %iflow new                            Start anew, with the same options but session_id.
        %iflow use my_client                  Go on with a Client of your own.
        %iflow                                Return the Client in use.
        """
        verb, _, rest = line.strip().partition(" ")
        if not verb:
            return self._current()
        if verb == "new":
            options = self._keywords(rest) or self._options
            if options is None:
                raise UsageError(f"Your own Client's options are not known here. {_USAGE}")
            lasting = {name: value for name, value in options.items() if name != "session_id"}
            self._switch(_asking_client(options), lasting)
        elif verb == "use" and rest:
            client = self._shell.ev(rest.strip())
            if not isinstance(client, Client):
                raise UsageError(f"`%iflow use` takes a Client, not {type(client).__name__}.")
            if client is not self._client:
                self._switch(client, None)
        else:
            raise UsageError(_USAGE)
        return None

    @no_var_expand
    def say(self, line: str, cell: str) -> Reply:
        """Send the cell as a prompt, and watch the turn. The reply is the cell's value.

        The first line takes the keywords of Client.send: %%iflow files=["a.csv"], timeout=60
        """
        return watch(self._current().send(cell.strip(), **self._keywords(line)))

    def _current(self) -> Client:
        if self._client is None:
            self._client = _asking_client({})
        return self._client

    def _switch(self, client: Client, options: dict[str, Any] | None) -> None:
        if self._client is not None and self._options is not None:
            self._client.close()
        self._client, self._options = client, options

    def _keywords(self, text: str) -> dict[str, Any]:
        call = f"(lambda **keywords: keywords)({text}\n)"
        if not _has_only_keywords(call):
            raise UsageError(
                f"Expected Python keywords, such as timeout=60, not {text.strip()!r}. "
                "A prompt goes on the lines below %%iflow."
            )
        keywords: dict[str, Any] = self._shell.ev(call)
        return keywords


def keep_prompt_as_typed(lines: list[str]) -> list[str]:
    """Quote a `%%iflow` cell before IPython strips `>>>` and `...` from the starts of its lines."""
    cell = "".join(lines).lstrip()
    if cell.split(maxsplit=1)[:1] != ["%%iflow"]:
        return lines
    quoted: list[str] = cell_magic(cell.splitlines(keepends=True))  # type: ignore[no-untyped-call]
    return quoted


def _has_only_keywords(call: str) -> bool:
    try:
        parsed = ast.parse(call, mode="eval").body
    except SyntaxError:
        return False
    return isinstance(parsed, ast.Call) and not parsed.args


def _asking_client(options: dict[str, Any]) -> Client:
    asking: dict[str, Any] = {"on_question": answer}
    if options.get("permission_mode") != "manual":  # in which `watch` asks
        asking["on_permission_request"] = approve
    return Client(**{**asking, **options})
