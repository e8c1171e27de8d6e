"""The log: a line of JSON for each event, or plain text on a terminal."""

import logging
import sys
import traceback
from contextvars import ContextVar
from typing import Any, Literal

from pythonjsonlogger.json import JsonFormatter
from sqlalchemy.exc import StatementError
from transformers.utils import logging as transformers_logging

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

_QUOTING = (ValueError, LookupError, AssertionError, StatementError)


class _Discreet(logging.Formatter):
    """A formatter that keeps users' text out of tracebacks."""

    def formatException(self, info: Any) -> str:
        """Format a chain of errors, without the messages of those that may quote their input."""
        parts: list[str] = []
        error, quoted = info[1], False
        while error and len(parts) < 10:
            quoted = quoted or isinstance(error, _QUOTING)
            frames = "".join(traceback.format_tb(error.__traceback__))
            parts.append(f"{frames}{type(error).__name__}{'' if quoted else f': {error}'}")
            error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        return "\nwhich led to\n".join(reversed(parts))


class _Json(_Discreet, JsonFormatter):
    pass


def _with_request_id(record: logging.LogRecord) -> bool:
    vars(record).pop("color_message", None)  # uvicorn's copy of the message, with terminal colours
    if current := request_id.get():
        record.request_id = current
    return True


def configure_logs(style: Literal["auto", "json", "text"]) -> None:
    """Send every library's log to standard error. `auto` means text on a terminal, and JSON otherwise."""
    handler = logging.StreamHandler()
    handler.addFilter(_with_request_id)
    if style == "text" or (style == "auto" and sys.stderr.isatty()):
        handler.setFormatter(_Discreet("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S"))
    else:
        names = {"levelname": "level", "name": "logger"}
        handler.setFormatter(_Json(["levelname", "name", "message"], rename_fields=names, timestamp="time"))
        transformers_logging.disable_progress_bar()
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in ("transformers", "huggingface_hub"):  # they install handlers of their own
        logging.getLogger(name).handlers.clear()
        logging.getLogger(name).propagate = True
    for name in ("trimtab", "uvicorn"):
        logging.getLogger(name).setLevel(logging.INFO)
