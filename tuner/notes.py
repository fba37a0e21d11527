"""Telling the user something on the way, without giving away a secret."""

from __future__ import annotations

import re
import sys

# A password may hold a bare "@" or "/", so everything up to the last "@" goes.
_USER = re.compile(r"(?<=://)[^\s/:@]*(?::\S{0,2000})?@")
_QUERY = re.compile(
    r"(?i)([?&;][\w.-]{0,40}(?:password|passwd|pwd|token|secret|key|sig)\w{0,20}=)[^\s&;'\"]+"
)


def redact(text: str) -> str:
    """The text without the credentials of any URI in it."""
    return _QUERY.sub(r"\1***", _USER.sub("", text))


def say(message: str) -> None:
    """Write a note to standard error."""
    print(redact(message), file=sys.stderr, flush=True)
