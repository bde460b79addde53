"""Ports for a program that binds its own."""

import random

from iflow_sync._transports.addresses import free_port


def quiet_port():
    """A free one below those that the system hands out, which another test could be given."""
    return free_port(random.randrange(20_000, 30_000))
