"""Why a candidate could not be read. None of these leaves the engine."""


class Malformed(Exception):
    """The text breaks its family's syntax by more than a tolerated slip."""


class Incomplete(Malformed):
    """The message ended inside the block."""


class UnsafeLiteral(Malformed):
    """Certainly a literal, so it may not pass as plain text, but one with no safe reading."""


class NonFinite(UnsafeLiteral):
    """A number that JSON cannot carry."""


class UnknownEscape(UnsafeLiteral):
    r"""In `"C:\new\dir"` there is no telling which backslashes were meant as escapes."""


class LimitReached(Exception):
    """The reply is too large or too deep; repair gives up on all of it."""


class TooLarge(LimitReached):
    """More text would be held than `max_held` allows."""


class TooDeep(LimitReached):
    """A value nests deeper than `max_depth` allows."""
