"""Why a candidate could not be read. None of these leaves the engine."""


class Malformed(Exception):
    """The text breaks its family's syntax by more than a tolerated slip."""


class Incomplete(Malformed):
    """The message ended inside the block."""


class NonFinite(Malformed):
    """A number that JSON cannot carry."""


class LimitReached(Exception):
    """The reply is too large or too deep; repair gives up on all of it."""
