"""Telling which of a target's settings are credentials, so that echoes of them can be removed.

Treating every header and variable as one would cut `application/json` or an author's name out of
replies. So a value counts if its name suggests a credential, or if it came from the environment
and its name does not rule that out.
"""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

_CREDENTIAL_NAME = re.compile(
    r"auth(?!or(?!i[sz]))|key(?![a-z])|token|secret|pass(?:w|phrase|(?![a-z]))"
    r"|credential|cookie|signature|session|dsn",
    re.IGNORECASE,
)
_CERTAIN_NAME = re.compile(r".*(KEY|TOKEN|SECRET|PASSWORD|PASS)", re.IGNORECASE)
_PUBLIC_NAME = re.compile(
    r"LANG|LC_\w+|TZ|PWD|KUBECONFIG|.*(PATH|DIR|HOME|FILE|SOCK|USER|NAME|EMAIL|HOST|REGION)",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^/:@]*:([^/]+)@|[?&](?:ssl)?password=([^&]+)")
_SHORTEST = 4
_SHORTEST_UNNAMED = 8


def credentials_in(name: str | None, value: str, variables: Mapping[str, str]) -> set[str]:
    """Those in one header or variable. With no name, the value is known to be one."""
    is_named = name is None or _suggests_credential(name)
    found = [value, *value.split()[-1:]] if is_named else []
    for variable, text in variables.items():
        is_likely = len(text) >= _SHORTEST_UNNAMED and not _PUBLIC_NAME.fullmatch(variable)
        if is_named or is_likely or _suggests_credential(variable):
            found.append(text)
    return _usable(found) | passwords_in(value)


def named_credentials(variables: Mapping[str, str]) -> set[str]:
    """Those among variables used anywhere else, such as in a URL's path or on a command line."""
    return _usable(text for name, text in variables.items() if _CERTAIN_NAME.fullmatch(name))


def passwords_in(url: str) -> set[str]:
    written = [match[1] or match[2] for match in _URL_PASSWORD.finditer(url)]
    return _usable([*written, *map(unquote, written)])


def masked(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=lambda secret: (-len(secret), secret)):
        text = text.replace(secret, "***")
    return text


def _suggests_credential(name: str) -> bool:
    return bool(_CREDENTIAL_NAME.search(name)) and not _PUBLIC_NAME.fullmatch(name)


def _usable(texts: Iterable[str]) -> set[str]:
    return {text.strip() for text in texts if len(text.strip()) >= _SHORTEST}
