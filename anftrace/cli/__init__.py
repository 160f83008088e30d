"""The `anftrace` command: 0 for no error found, 1 for an error in the model, 2 if we could not run."""

import contextlib
import os
import sys
from collections.abc import Sequence

from anftrace import InputError
from anftrace.cli.arguments import parser
from anftrace.cli.output import listening

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = parser().parse_args(argv)
        with listening(arguments):
            status: int = arguments.run(arguments)
        return status
    except KeyboardInterrupt:
        return _INTERRUPTED
    except InputError as error:
        complaint = str(error)
    except Exception as error:
        # Exit 1 would claim an error in the model.
        if os.environ.get("ANFTRACE_DEBUG"):
            raise
        cause = f"{type(error).__name__}: {error}"
        complaint = str(
            InputError(f"internal error ({cause:.300}); set ANFTRACE_DEBUG=1 for a traceback to report")
        )
    with contextlib.suppress(OSError):
        print(f"anftrace: {complaint}", file=sys.stderr)
    return 2
