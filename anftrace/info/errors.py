"""What anftrace itself raises and warns of."""

from anftrace.info.text import printable, shorten


class InputError(Exception):
    """We could not run. The message is one line that says why, and is safe to print."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(shorten(" ".join(message.splitlines()), 1000)))


class TraceWarning(RuntimeWarning):
    """The hooks were misused, or an observer failed. Tracing goes on."""
