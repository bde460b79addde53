"""Jupyter support: replies that render, turns watched live, approvals, and `%%iflow`.

Every `Reply` that is shown imports this, so IPython and markdown-it-py load only when used.
"""

from __future__ import annotations

from typing import Any

from ._live import watch
from ._person import answer, approve
from ._views import mimebundle

__all__ = ["answer", "approve", "load_ipython_extension", "mimebundle", "watch"]


def load_ipython_extension(shell: Any) -> None:
    """Add `%iflow` and `%%iflow`. `%load_ext iflow_sync` calls this."""
    from ._magic import Magic, keep_prompt_as_typed

    magic = Magic(shell)
    shell.register_magic_function(magic.choose, "line", "iflow")
    shell.register_magic_function(magic.say, "cell", "iflow")
    shell.input_transformers_cleanup.insert(0, keep_prompt_as_typed)
