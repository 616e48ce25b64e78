"""Where a camera or broker is, with its secrets kept out of sight."""

import os
import re
import shlex
from urllib.parse import quote, unquote

from foveal.errors import FovealError

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_URL = re.compile(r"[a-z][a-z0-9+.-]*://", re.IGNORECASE)
# To the last @, because people do not escape the @, / and # in their passwords.
_LOGIN = re.compile(r"(?<=://)((?:(?!://).)*)@", re.DOTALL)
_SECRET_FIELD = re.compile(
    r"""((?:pass(?:word|wd|phrase)?|pwd?|loginpas|token|secret|key|auth|sig(?:nature)?|streamid)\s*=\s*)"""
    r"""("[^"]*"|'[^']*'|[^&\s]+)""",
    re.IGNORECASE,
)
_LOGIN_WITHOUT_SCHEME = re.compile(r"^[^\s:]*:\S.*@|(?<!\S)[^\s:]*:\S*@")
_QUERY_VALUE = re.compile(r"[?&]\w+=(\$\{\w+\})")
_PROPERTY = re.compile(r"\s[\w-]+=(\$\{\w+\})(?=\s|$)")
_QUOTED_PROPERTY = re.compile(r"""(?<==)(["'])(\$\{\w+\})\1""")
_HOST_THEN_PATH = re.compile(r"[^:@/]*(:\d+)?/")


def redact(text: str) -> str:
    """The text without the logins of its URLs or the values of fields such as `password=`."""
    return _SECRET_FIELD.sub(r"\1***", _LOGIN_WITHOUT_SCHEME.sub("", _LOGIN.sub("", text)))


def expand(text: str) -> str:
    """Put each environment variable in the place of its `${NAME}`, escaped as that place needs."""
    text = _QUOTED_PROPERTY.sub(r"\2", text)
    in_url = [match.span(1) for place in (_LOGIN, _QUERY_VALUE) for match in place.finditer(text)]
    properties = [match.span(1) for match in _PROPERTY.finditer(text)]

    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise FovealError(
                f"The environment variable {match[1]} is not set. Set it, or remove {match[0]}."
            )
        content = os.environ[match[1]]
        if any(start <= match.start() < end for start, end in in_url):
            return quote(content, safe="")
        if match.span() in properties and re.search(r"""[\s"'\\]""", content):
            # Once for GStreamer's parser, and once for the split into arguments.
            return shlex.quote('"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", content)))
        return content

    return _VARIABLE.sub(value, text)


class Address:
    """A path, URL or pipeline as typed. `text` is for connecting; only `shown` may be printed or stored.

    `shown` keeps each `${NAME}` as it is, since whatever comes from the environment may be secret.
    """

    def __init__(self, typed: str) -> None:
        self.is_path = os.path.lexists(typed)
        self.text = typed if self.is_path else expand(typed).strip()
        self.shown = typed if self.is_path else redact(typed.strip())
        self.is_path = os.path.lexists(self.text)
        self.scheme = "" if self.is_path or not _URL.match(self.text) else self.text.split(":")[0].lower()
        secrets = [os.environ.get(name, "") for name in _VARIABLE.findall(typed)]
        logins = _LOGIN.findall(self.text) + _LOGIN_WITHOUT_SCHEME.findall(self.text)
        secrets += [login.partition(":")[2] or login for login in logins]
        secrets += [value.strip("\"'") for _, value in _SECRET_FIELD.findall(self.text)]
        spellings = {form for text in secrets for form in (text, unquote(text), quote(text, safe="")) if form}
        self._secrets = sorted(spellings, key=len, reverse=True)
        if self.scheme:
            self.text = self.scheme + _LOGIN.sub(_escaped_login, self.text[len(self.scheme) :], count=1)

    def scrub(self, message: str) -> str:
        """Another program's message, without this address's secrets."""
        for secret in self._secrets:
            message = message.replace(secret, "***")
        return redact(message)

    def __repr__(self) -> str:
        return self.shown


def _escaped_login(match: re.Match[str]) -> str:
    if _HOST_THEN_PATH.match(match[1]):
        return match[0]  # This @ belongs to the path.
    return ":".join(quote(unquote(part), safe="") for part in match[1].split(":", 1)) + "@"
