"""Tells which of a target's settings are credentials, so that echoes of them can be masked.

Treating every header and variable as one would cut `application/json` or an author's name out of
replies. So in `headers` and `env`, which are meant for credentials, a value counts if its name
suggests one, or if it came from the environment and its name does not rule that out. A URL or a
command line says where calls go, so there a value counts only if its name or its shape gives it
away.
"""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

from effectgate.config.source.url_secrets import is_plain_word, is_url, looks_generated, url_secrets

MASK = "***"

_CREDENTIAL_NAME = re.compile(
    r"auth(?!or(?!i[sz]))|key(?![a-z])|token|secret|pass(?:w|phrase|(?![a-z]))"
    r"|credential|cookie|signature|session|dsn",
    re.IGNORECASE,
)
_CERTAIN_NAME = re.compile(r".*(KEY|TOKEN|SECRET|PASSWORD|PASS)", re.IGNORECASE)
_UNMISTAKABLE_NAME = re.compile(
    r".*(API[-_]?KEY|TOKEN|SECRET|PASSWORD|AUTHORIZATION)", re.IGNORECASE
)
_LIKELY_OPTION = re.compile(
    r".*(?:key|pass|passwd|passphrase|pwd|auth|bearer|cookie|credentials?|(?<![a-z])pat)",
    re.IGNORECASE,
)
_PUBLIC_NAME = re.compile(
    r"LANG|LC_\w+|TZ|PWD|KUBECONFIG|.*(PATH|DIR|HOME|FILE|SOCK|USER|NAME|EMAIL|HOST|REGION)",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^/:@]*:([^/]+)@|[?&](?:ssl)?password=([^&]+)")
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])([\w-]+)["']?(?:=|: ?)["']?(?:(?:bearer|basic|token) )?"""
    r"""([^\s"',;&(){}]+)(?![^\s"',;&}])""",
    re.IGNORECASE,
)
_TYPED_TOKEN = re.compile(r"(?!-|.*\.[a-z]{1,6}$)[\w+=.-]{16,}")
_PATH = re.compile(r"[/~]|\.\.?(?:/|$)")
_SWITCHES = frozenset({"", "0", "1", "no", "yes", "on", "off"})
_SHORTEST = 4
"""Anything shorter counts only under a name that is unmistakable: `SORT_KEY=id` is no secret."""
_SHORTEST_UNNAMED = 8
_LONGEST_WORD = 15


def credentials_in(name: str | None, value: str, variables: Mapping[str, str]) -> set[str]:
    """The credentials in one header or variable. With no name, the value is known to be one."""
    is_named = name is None or _suggests_credential(name)
    found = _usable([value, *value.split()[-1:]], name) if is_named else set()
    for variable, text in variables.items():
        is_likely = len(text) >= _SHORTEST_UNNAMED and not _PUBLIC_NAME.fullmatch(variable)
        if is_named or is_likely or _suggests_credential(variable):
            found |= _usable([text], variable)
    return found | passwords_in(value) | url_secrets(value, [name or "", *variables])


def named_credentials(variables: Mapping[str, str]) -> set[str]:
    """The values of those variables whose names mark them as credentials."""
    certain = (name for name in variables if _CERTAIN_NAME.fullmatch(name))
    return {secret for name in certain for secret in _usable([variables[name]], name)}


def credentials_in_url(url: str, variables: Mapping[str, str], *, name: str = "") -> set[str]:
    named = named_credentials(variables)
    after_host = url.partition("://")[2].partition("/")[2]
    found = passwords_in(url) | named
    for variable, text in variables.items():
        if _suggests_credential(variable) and text in after_host and not is_plain_word(text):
            found |= _usable([text], variable)
    names = [each for each, text in variables.items() if is_url(text) or text in after_host]
    for part in url_secrets(url, [name, *names]):
        # In `/bot${env.BOT_TOKEN}`, the owner has shown which part is the secret.
        rest = masked(part, named)
        if rest == part or looks_generated(rest):
            found.add(part)
    return found


def credentials_in_argument(before: str, word: str, variables: Mapping[str, str]) -> set[str]:
    """The credentials in one word of a command line. `before` is the word that precedes it."""
    found = credentials_in_url(word, variables) if is_url(word) else named_credentials(variables)
    options = [] if "\n" in word else _ASSIGNMENT.findall(word.partition("://")[0])
    if before.startswith("-") and "=" not in before:
        options.append((before, word))
    for name, value in options:
        is_likely = _LIKELY_OPTION.fullmatch(name) and not is_plain_word(value)
        is_value = not (value.startswith(("-", "$")) or _is_place(value) or "-no-" in name)
        if is_value and (is_likely or _UNMISTAKABLE_NAME.fullmatch(name)):
            found |= _usable([value], name)
    for variable, text in variables.items():
        is_likely = _suggests_credential(variable) and not is_plain_word(text)
        if (is_likely or looks_generated(text)) and not _is_place(text):
            found |= set() if _PUBLIC_NAME.fullmatch(variable) else _usable([text], variable)
    typed = word.partition("=")[2] if re.match(r"[\w-]+=[^=]", word) else word
    if not variables and _TYPED_TOKEN.fullmatch(typed) and looks_generated(typed):
        found.add(typed)
    return found


def passwords_in(url: str) -> set[str]:
    written = [match[1] or match[2] for match in _URL_PASSWORD.finditer(url)]
    return _usable([*written, *map(unquote, written)], None)


def is_made_of(secret: str, values: Iterable[str]) -> bool:
    """Whether a supposed secret holds only these values, or a part of one."""
    values = [value.strip() for value in values]
    if any(secret in value or unquote(secret) in unquote(value) for value in values):
        return True
    rest = replaced(secret, dict.fromkeys(filter(None, values), ""))
    return rest != secret and bool(re.fullmatch(r"(?:[A-Za-z]+ )?[\W_]*", rest))


def is_distinctive(secret: str) -> bool:
    """Whether it is unlikely to turn up in ordinary text by chance."""
    return len(secret) > (_LONGEST_WORD if secret.isalpha() else _SHORTEST_UNNAMED - 1)


def masked(text: str, secrets: Iterable[str]) -> str:
    return replaced(text, dict.fromkeys(secrets, MASK))


def replaced(text: str, replacements: Mapping[str, str]) -> str:
    """Replaces each secret. One that is not distinctive is replaced only as a whole word.

    Blanking its letters inside other words would tell a reader what they are.
    """
    for secret in longest_first(replacements):
        if is_distinctive(secret):
            text = text.replace(secret, replacements[secret])
        elif secret and secret in text:
            alone = rf"(?:(?<![^\W_])|(?<=%[0-9A-F]{{2}})){re.escape(secret)}(?![^\W_])"
            text = replacements[secret].join(re.split(alone, text))
    return text


def longest_first(secrets: Iterable[str]) -> list[str]:
    return sorted(secrets, key=lambda secret: (-len(secret), secret))


def _is_place(text: str) -> bool:
    return is_url(text) or bool(_PATH.match(text))


def _suggests_credential(name: str) -> bool:
    return bool(_CREDENTIAL_NAME.search(name)) and not _PUBLIC_NAME.fullmatch(name)


def _usable(texts: Iterable[str], name: str | None) -> set[str]:
    shortest = 1 if name is None or _UNMISTAKABLE_NAME.fullmatch(name) else _SHORTEST
    return {text.strip() for text in texts if len(text.strip()) >= shortest} - _SWITCHES
