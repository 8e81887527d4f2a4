"""Authenticates callers. Only the bearer token of a request decides its principal.

Importing this package is cheap. The configuration models are in `settings`, and the JWT
libraries load only when an issuer is configured.
"""

from effectgate.identity.directory import Directory
from effectgate.identity.principal import (
    InvalidIdentity,
    Principal,
    Role,
    Unauthenticated,
    caller_name,
)

__all__ = ["Directory", "InvalidIdentity", "Principal", "Role", "Unauthenticated", "caller_name"]
