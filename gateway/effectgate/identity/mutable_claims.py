"""Lists the claims that a user may be able to set to somebody else's value.

OpenID Connect promises only that `sub` is stable and unique, and Microsoft Entra says not to
authorise on `email`, `preferred_username`, `unique_name` or `upn`. An address can come with proof,
such as `email_verified`. A user name never does.
"""

import re

_ADDRESSES = {
    **dict.fromkeys(("email", "emails", "mail", "emailaddress", "email_address"), "email"),
    "phone_number": "phone_number",
}
_USER_NAMES = frozenset(
    {"preferred_username", "upn", "unique_name", "name", "nickname", "given_name", "family_name"}
)


def standard_address(path: tuple[str, ...]) -> str | None:
    """The standard claim for the kind of address that this claim holds, if it holds one."""
    return _ADDRESSES.get(_bare(path[-1]))


def is_user_name(path: tuple[str, ...]) -> bool:
    # A nested `name` is that of something else, such as a Kubernetes service account.
    return _bare(path[-1]) in _USER_NAMES and (len(path) == 1 or path[-1] != "name")


def _bare(name: str) -> str:
    """Without a namespace, as in `https://example.com/email` or `custom:email`."""
    return re.split(r"[/:]", name)[-1].lower()
