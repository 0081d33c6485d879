"""The errors that are the user's to fix, and so are shown as one message without a traceback."""


class UserError(Exception):
    """Its text names the cause and the remedy."""


class GateRefusal(UserError):
    """The run worked, but its model must not replace the live one."""


def printable(text: str) -> str:
    """For a terminal: control characters, as in an id from a log, are shown and not obeyed."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
