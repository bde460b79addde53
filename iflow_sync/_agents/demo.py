"""The bundled demo, and any other agent of `iflow_sync.testing`."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection

from .profile import Launch, Profile, Site, Support, works


class Scripted(Profile):
    name = "The scripted agent"
    wire_names = ("scripted",)

    def support(self) -> dict[str, Support]:
        # It stands in for any agent, so a program's options must not stop it.
        return works(" ".join(self.options.given))

    def launch(self, site: Site) -> Launch:
        # `-m` imports from the working folder, so that must not be the user's.
        beside_package = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
        return Launch([sys.executable, "-m", "iflow_sync.testing.demo"], cwd=beside_package)

    def capacity(self) -> int:
        return 64

    def tool_names(self, server: str, tool: str) -> Collection[str]:
        return (tool,)


PROFILE = Scripted
