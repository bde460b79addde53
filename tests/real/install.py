"""Installs the pinned npm programs, and finds the system's."""

import functools
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock

PINS = Path(__file__).parent / "npm"
CACHE = Path(__file__).parents[2] / ".cache"

# What Windows needs to start any program.
_SYSTEM_VARIABLES = ("COMSPEC", "PATHEXT", "SYSTEMDRIVE", "SYSTEMROOT")


def require(program):
    """Return the path of a system program. Without it the test skips, or fails in CI."""
    path = shutil.which(program)
    if path:
        return Path(path)
    reason = f"This test needs `{program}` on PATH."
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def bare_environment(home, *folders):
    """Return variables that offer `folders`, node and the system's tools, and nothing else."""
    path = [*folders, require("node").parent, *filter(None, os.defpath.split(os.pathsep))]
    return {
        **{name: os.environ[name] for name in _SYSTEM_VARIABLES if name in os.environ},
        "PATH": os.pathsep.join(dict.fromkeys(map(str, path))),
        "HOME": str(home),
        "USERPROFILE": str(home),
    }


@functools.cache
def node_modules():
    """Return the folder of the pinned packages, installing them once per lock file."""
    digest = hashlib.sha256((PINS / "package-lock.json").read_bytes()).hexdigest()
    folder = CACHE / f"npm-{digest[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "install.lock"):
        installed = folder / "installed"
        if not installed.exists():
            _install(folder)
            installed.touch()
    return folder / "node_modules"


def _install(folder):
    shutil.copytree(PINS, folder, dirs_exist_ok=True)
    _run([require("npm"), "ci", "--ignore-scripts", "--no-audit", "--no-fund"], folder)
    # OpenCode's install script picks its binary by running it, so it gets a bare environment.
    script = folder / "node_modules" / "opencode-ai" / "postinstall.mjs"
    _run([require("node"), script], folder, bare_environment(folder / "home"))


def _run(command, cwd, env=None):
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, timeout=600)
    if result.returncode:
        output = (result.stdout + result.stderr).decode(errors="replace")
        pytest.fail(f"Installing the agents in {cwd} failed:\n{output}", pytrace=False)
