"""iFlow."""

from .profile import Profile


class IFlow(Profile):
    name = "iFlow"
    program = "iflow"
    install = "Install it with `npm install -g `."


PROFILE = IFlow
