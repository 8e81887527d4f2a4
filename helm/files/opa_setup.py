"""Writes what a pod's OPA server and gateway share. Usage: setup.py FOLDER [REGO_FOLDER]"""

import secrets
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

AUTHORIZATION = """package system.authz

default allow := false

allow if input.path == ["health"]

allow if {
	input.identity == "%s"
	[input.method, input.path] in [
		["POST", ["v1", "data", "effectgate", "decision"]],
		["GET", ["v1", "status"]],
	]
}
"""


def write_token(folder: Path) -> None:
    token = secrets.token_hex(32)
    (folder / "token").write_text(token)
    (folder / "authz.rego").write_text(AUTHORIZATION % token)


def write_certificate(folder: Path) -> None:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=opa")
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=3650))
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False
        )
        .sign(key, SHA256())
    )
    (folder / "tls.crt").write_bytes(certificate.public_bytes(Encoding.PEM))
    (folder / "tls.key").write_bytes(
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    )


def main(folder: Path, rego: list[str]) -> int:
    write_token(folder)
    write_certificate(folder)
    build = ["effectgate", "policy", "build", *(f"--policy={each}" for each in rego)]
    return subprocess.call(build, cwd=folder)


sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
