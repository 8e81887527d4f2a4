"""Makes the bearer tokens that callers present, and the hashes that stand for them."""

import hashlib
import secrets

MIN_TOKEN_LENGTH = 8
TOO_SHORT = (
    f"is too short: a token needs at least {MIN_TOKEN_LENGTH} characters. "
    "Make one with `effectgate token new`"
)


def new_token() -> tuple[str, str]:
    """A token of 256 random bits, and its `token_sha256`."""
    # With a hyphen, a token pasted into `token_env` is refused as a name and not echoed as one.
    token = f"eg-{secrets.token_urlsafe(32)}"
    return token, token_sha256(token)


def token_sha256(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
