"""The one way in which a launch fails."""


class LaunchError(Exception):
    """The program cannot be started. The message names the cause, and may quote the server."""
