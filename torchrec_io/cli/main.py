"""Runs a subcommand, and turns its errors into messages and exit codes."""

from __future__ import annotations

import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

from ..errors import RecordError, printable
from .arguments import make_parser


def complain(message: object) -> None:
    print("torchrec-io:", "\n".join(map(printable, str(message).split("\n"))), file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    options = make_parser().parse_args(arguments)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy starts a thread for each core, which we never use
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
            status = importlib.import_module(f"{__package__}.{options.command}").run(options)
        sys.stdout.flush()
        return status or 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        return 0 if options.command != "verify" else 1
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error)
    except (RecordError, ValueError, LookupError, ImportError) as error:
        complain(error)
    except KeyboardInterrupt:
        return 130
    return 1
