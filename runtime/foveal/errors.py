"""The exceptions that Foveal raises on purpose."""


class FovealError(Exception):
    """A fault that the user can fix. The message names the cause and the fix."""


class BackendError(FovealError):
    """A back end cannot run a sound model on this machine, or runs it wrongly. Another one may do."""
