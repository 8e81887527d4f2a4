"""A PostgreSQL URL, read by libpq, so that one that works in `psql` works here."""

import os
import re
from urllib.parse import quote, unquote

from effectgate_journal.errors import CannotOpen

Parameters = dict[str, str]

# A colon that is followed by a number, and by no @ before the query, begins a port.
_START = re.compile(r"[^:]+://(?:(?P<user>[^:/\[]*):(?!\d+(?:[/,][^?@]*)?\?)(?P<password>[^@]*)@)?")
_OPTIONS = re.compile(r"(?<=[?&]options=)[^&]*")
_UNKNOWN = re.compile(r'invalid URI query parameter: "\w+"')
_NAMING = ("host", "hostaddr", "port", "dbname", "user", "service", "options")
_CONNECT_TIMEOUT_S = "2"


def parameters(url: str) -> Parameters:
    """Raises `CannotOpen`, and never quotes the URL, since any part may be a stray password."""
    # The driver is slow to import, and a gateway on SQLite does not need it.
    from psycopg import ProgrammingError
    from psycopg.conninfo import conninfo_to_dict

    url = _OPTIONS.sub(_encoded_options, _START.sub(_encoded, url.strip(), count=1))
    if len(re.findall(r"[?&]host=", url)) > 1:  # libpq would keep only the last
        raise CannotOpen("the journal's URL repeats `host`: write postgresql://h1:5432,h2:5432/db")
    try:
        read = conninfo_to_dict(url)
    except (ProgrammingError, UnicodeError) as error:
        cause = unknown[0] if (unknown := _UNKNOWN.match(str(error))) else "check its form"
        raise CannotOpen(f"the journal's URL cannot be read: {cause}") from None
    found = {name: str(value) for name, value in read.items()}
    host, port = found.get("host", ""), found.get("port", "")
    if "@" in host[1:] or url.partition("?")[0].count("@") > 1 or not re.fullmatch(r"[\d,]*", port):
        raise CannotOpen(
            "the journal's URL has no valid host and port: write an @ in its password as %40"
        )
    defaults = {"connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", _CONNECT_TIMEOUT_S)}
    if has_several_hosts(found):
        # A standby refuses writes, and answers reads with what may be out of date.
        defaults["target_session_attrs"] = "read-write"
    return defaults | found | {"client_encoding": "utf8"}


def has_several_hosts(found: Parameters) -> bool:
    return "," in found.get("host", "") + found.get("hostaddr", "")


def place(found: Parameters) -> str:
    """What tells one database or schema from another. No password is part of it."""
    return repr([({"port": "5432"} | found).get(name) for name in _NAMING])


def _encoded_options(options: re.Match[str]) -> str:
    """Users write `=` as it is, and most URL libraries write a space as `+`."""
    return quote(unquote(re.sub(r"(?<=-c)\+|\+(?=-)", " ", options[0])), safe="")


def _encoded(start: re.Match[str]) -> str:
    """Generated passwords hold `/` and `%`, and are pasted as they are."""
    if start["user"] is None:
        return "postgresql://"
    user, password = (quote(unquote(each), safe="") for each in start.groups())
    return f"postgresql://{user}:{password}@"
