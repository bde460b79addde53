"""A batch's progress bar."""

from __future__ import annotations

import sys
import warnings
from typing import Any

from .._base.ipython import in_notebook


class Progress:
    def __init__(self, is_wanted: bool | None, total: int | None) -> None:
        self._bar: Any = None
        if _is_watched() if is_wanted is None else is_wanted:
            with warnings.catch_warnings():  # a notebook without ipywidgets gets a bar of text
                warnings.simplefilter("ignore")
                from tqdm.auto import tqdm

            # With no monitor thread, which would outlive the bar.
            bar = type("Bar", (tqdm,), {"monitor_interval": 0})
            self._bar = bar(total=total, unit="job", miniters=0, smoothing=0, dynamic_ncols=True)

    def show(self, finished: int, failed: int) -> None:
        if self._bar is not None:
            if failed:
                self._bar.set_postfix_str(f"{failed} failed", refresh=False)
            self._bar.update(finished - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _is_watched() -> bool:
    return in_notebook() or (sys.stderr is not None and sys.stderr.isatty())
