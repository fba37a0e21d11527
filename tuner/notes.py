"""Telling the user something on the way, without giving away a secret."""

from __future__ import annotations

import re
import sys

# A name may be an e-mail address and a password hold "@" or "/", so all up to the last "@" goes.
_USER = re.compile(r"(?<=://)[^\s/:]*(?::(\S{0,2000}))?@")
_QUERY = re.compile(
    r"(?i)([?&;][\w.-]{0,40}(?:password|passwd|pwd|token|secret|key|sig)\w{0,20}=)[^\s&;'\"]+"
)


def redact(text: str, uri: str = "") -> str:
    """The text without the credentials of any URI in it.

    A parser that trips over a password quotes pieces of it as a host or a port. If the text is
    about `uri`, those go too.
    """
    text = _QUERY.sub(r"\1***", _USER.sub("", text))
    for password in _USER.findall(uri):
        for piece in filter(None, re.split(r"[@/:?#]", password)):
            text = re.sub(rf"(?<!\w){re.escape(piece)}(?!\w)", "***", text, flags=re.IGNORECASE)
    return text


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def say(message: str) -> None:
    """Write a note to standard error."""
    print(redact(message), file=sys.stderr, flush=True)
