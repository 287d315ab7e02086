"""Which failures of a remote call pass, and how they are reported. No secret may get into a message."""

from __future__ import annotations

import contextlib
import email.utils
import errno
import logging
import random
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from ..._util.limits import seconds_setting, setting
from ..._util.progress import CancelledError
from ..._util.threads import pause, unless_stopped
from ...errors import RecordError, printable
from ..files import FileChangedError, display_name

Result = TypeVar("Result")

log = logging.getLogger("torchrec_io")
_jitter = random.SystemRandom()  # the global generator belongs to the user's augmentation

_FIRST_WAIT, _LONGEST_WAIT = 0.1, 30.0
_LONGEST_ASKED_WAIT = 600.0  # twice the Hub's window
_PASSING_STATUSES = {202, 204, 408, 429, 500, 502, 503, 504}
_STATUS_NAMES = ("status", "status_code", "code")
_PASSING_CODES = {"RequestTimeout", "SlowDown", "Throttling", "ThrottlingException", "OperationAborted"}
_ADVICE_ON_DENIAL = {
    **dict.fromkeys(("s3", "s3a", "az", "abfs", "abfss"), "; public data may need storage_options={'anon': True}"),
    **dict.fromkeys(("gs", "gcs"), "; public data may need storage_options={'token': 'anon'}"),
    "hf": "; a private or gated repository needs `hf auth login` or HF_TOKEN, and its terms accepted",
}
# By name, because every backend brings exceptions of its own.
_PASSING_CLASSES = re.compile(
    "Timeout|Connection|Disconnect|Incomplete|Payload|Checksum|BadStatusLine|HTTPClientError|Response(Parser|Streaming)"
    "|SSLEOF|SSLZeroReturn|TransportError|gaierror|ShortBody|ProtocolError|ServiceRe(quest|sponse)"
)


class ShortBodyError(OSError):
    pass


class StatusError(Exception):
    def __init__(self, status: int, headers: Mapping[str, str], reason: str = "") -> None:
        super().__init__(reason)
        self.status, self.headers = status, headers


def timeout_seconds() -> float:
    return seconds_setting("TORCHREC_IO_TIMEOUT", 30)


def _causes(error: Any) -> Iterator[Any]:
    for _ in range(8):
        if not isinstance(error, BaseException):
            return
        yield error
        # urllib3 keeps the cause among its arguments.
        inner = next((part for part in error.args if isinstance(part, BaseException)), None)
        error = error.__cause__ or inner or getattr(error, "reason", None)


def _status(error: Exception) -> tuple[int | None, str]:
    """The HTTP status and the service's own code."""
    for cause in _causes(error):
        if "Payload" in type(cause).__name__:  # aiohttp gives a short body the code 400
            break
        if isinstance(response := getattr(cause, "response", None), Mapping):
            return response.get("ResponseMetadata", {}).get("HTTPStatusCode"), response.get("Error", {}).get("Code", "")
        # http.client's words for a proxy's status.
        if tunnel := re.match(r"Tunnel connection failed: (\d+)", str(cause)):
            return int(tunnel[1]), ""
        for status in (getattr(holder, name, None) for holder in (cause, response) for name in _STATUS_NAMES):
            if isinstance(status, int) and 200 < status < 600:
                return status, ""
    return None, ""


def _passes(error: Exception) -> bool:
    status, code = _status(error)
    names = " ".join(kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__)
    if status is not None:
        # gcsfs and GCS say this of a token that could not be renewed, or has just run out.
        return status in _PASSING_STATUSES or code in _PASSING_CODES or "Invalid Credentials" in str(error)
    return bool(_PASSING_CLASSES.search(names)) and "Cert" not in names


def _secrets(options: Any) -> Iterator[str]:
    for name, value in options.items() if isinstance(options, Mapping) else ():
        if isinstance(value, str) and len(value) > 3 and not re.search("endpoint|region", str(name)):
            yield value
        yield from _secrets(value)


def _summary(error: Exception, path: str, options: Mapping[str, Any]) -> str:
    text = re.sub(r"\?\S+|(?<=://)[^/\s]*@", "", str(error).replace(path, display_name(path)))
    for secret in (*_secrets(options), *re.findall(r"(?<=[=:])[^=&:@/]{4,}(?=[&@]|$)", path)):
        text = text.replace(secret, "***")
    text, (status, code) = printable(text[:300]), _status(error)
    if not status:
        return f"{type(error).__name__}: {text}"
    reason = text if isinstance(error, StatusError) else printable(code)
    return f"HTTP {status} {reason if reason != str(status) else ''}".strip()


def _final_error(error: Exception, path: str, summary: str, attempts: int) -> Exception:
    name, status = display_name(path), _status(error)[0]
    if status in (412, 416):
        return FileChangedError.of(name)
    if status in (404, 410) or isinstance(error, FileNotFoundError):
        return FileNotFoundError(errno.ENOENT, f"{name} does not exist")
    if status in (401, 403, 407) or isinstance(error, PermissionError) or "Credentials" in type(error).__name__:
        advice = _ADVICE_ON_DENIAL.get(path.partition(":")[0], "")
        return PermissionError(errno.EACCES, f"Access to {name} was denied ({summary}). Check the credentials{advice}")
    tried = f" after {attempts} attempts. TORCHREC_IO_RETRIES sets how many are made" if attempts > 1 else ""
    return OSError(errno.EIO, f"A request for {name} failed ({summary}){tried}")


def _asked_wait(error: Exception) -> float:
    headers = getattr(error, "headers", None) or {}
    asked = str(headers.get("Retry-After", ""))
    if window := re.search(r"\br=0;\s*t=(\d+)", headers.get("RateLimit", "")):  # the Hub's: none left, for so long
        asked = window[1]
    with contextlib.suppress(ValueError):
        seconds = int(asked) if asked.isdigit() else email.utils.parsedate_to_datetime(asked).timestamp() - time.time()
        return min(seconds, _LONGEST_ASKED_WAIT)
    return 0


def with_retries(call: Callable[[], Result], path: str, options: Mapping[str, Any]) -> Result:
    attempts = 0
    timeout_seconds()  # a wrong setting is no failure of the request
    while True:
        try:
            return unless_stopped(call)
        except (RecordError, ImportError, CancelledError):
            raise
        except Exception as caught:
            error, attempts = caught, attempts + 1
        summary = _summary(error, path, options)
        if not _passes(error) or attempts > setting("TORCHREC_IO_RETRIES", 10):
            raise _final_error(error, path, summary, attempts)  # outside the handler: the original may hold the URL
        log.log(logging.WARNING if attempts > 2 else logging.INFO, "Trying %s again (%s).", display_name(path), summary)
        backoff = min(_FIRST_WAIT * 2 ** min(attempts - 1, 20), _LONGEST_WAIT)
        pause(max(backoff * _jitter.uniform(0.5, 1), _asked_wait(error)))
