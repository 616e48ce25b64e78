"""The one exception that Foveal raises on purpose."""


class FovealError(Exception):
    """A fault that the user can fix. The message names the cause and the fix."""
