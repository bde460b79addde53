"""What each profile claims, so that the shared tests hold it to exactly that."""

from contextlib import suppress

import psutil
import pytest

from iflow_sync._agents import profile_named
from iflow_sync._client import split


def claims(options):
    settings, _ = split(options)
    return profile_named(options["agent"])(settings, launched=True).support()


def supported(rig, **options):
    """The rig's options, with those of `options` that its agent does not refuse."""
    claimed = claims({**rig.options, **options})
    return {**rig.options, **{name: options[name] for name in options if name in claimed}}


def needing(rig, **options):
    """The rig's options and these. The test is skipped if the agent refuses one."""
    everything = supported(rig, **options)
    if refused := set(options) - set(everything):
        pytest.skip(f"{rig.name} refuses {', '.join(refused)}")
    return everything


def processes_of(rig, read=lambda process: process, recursive=False):
    """What `read` gives for each of the rig's processes. Any process may end meanwhile."""
    found = []
    for process in psutil.Process().children(recursive):
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            if process.environ().get("HOME") == str(rig.home):
                found.append(read(process))
    return found


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))
