"""Runs all the lab's services together, with newly generated keys."""

import json
import secrets
import shlex
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from effectgate.lab.certificates import Certificates
from effectgate.lab.files import Files
from effectgate.lab.mail import Mail
from effectgate.lab.messages import Request
from effectgate.lab.payments import Payments
from effectgate.lab.plugin import Plugin
from effectgate.lab.receiver import Receiver
from effectgate.lab.service import Service

CONFIG_FILE = Path(__file__).with_name("effectgate.yaml")
SERVICES: dict[str, type[Service]] = {
    "payments": Payments,
    "certificates": Certificates,
    "files": Files,
    "mail": Mail,
    "plugin": Plugin,
    "receiver": Receiver,
}


def install_job(folder: Path) -> None:
    """Give a configuration in this folder the `./job` that its `run_job` tool starts."""
    argv = [sys.executable, "-IS", str(Path(__file__).with_name("job.py"))]
    (folder / "job").write_text(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n', encoding="utf-8")
    (folder / "job").chmod(0o700)


class World:
    def __init__(self) -> None:
        key, read_key = (f"lab-{secrets.token_hex(12)}" for _ in range(2))
        self.keys = {"LAB_KEY": key, "LAB_READ_KEY": read_key}
        self.services = {name: kind(key=key, read_key=read_key) for name, kind in SERVICES.items()}
        self.services["payments"].deduplicate = True

    @property
    def env(self) -> dict[str, str]:
        """The variables that the lab's configuration reaches the services by."""
        return {f"{name.upper()}_URL": each.url for name, each in self.services.items()} | self.keys

    def state(self) -> dict[str, Any]:
        return {name: each.state() for name, each in self.services.items()}

    def change(
        self,
        *,
        refunds: Mapping[str, int],
        certificates: Mapping[str, str],
        files: Mapping[str, str],
        inbox: list[str],
        plugin: Mapping[str, str],
    ) -> None:
        """Change the services' data directly, without going through a gateway."""
        for charge, amount in refunds.items():
            self._do("payments", "POST", f"/charges/{quote(charge, '')}/refunds", amount=amount)
        for instance, bundle in certificates.items():
            path = f"/instances/{quote(instance, '')}"
            self._do("certificates", "POST", f"{path}/bundle", bundle=bundle)
            self._do("certificates", "POST", f"{path}/reload")
        for name, text in files.items():
            self._do("files", "PUT", f"/files/{quote(name)}", text=text)
        for text in inbox:
            self._do("mail", "POST", "/inbox", text=text)
        for name, description in plugin.items():
            self._do("plugin", "POST", "/tools", name=name, description=description)

    def _do(self, service: str, method: str, path: str, **body: Any) -> None:
        request = Request(method, path, {}, {}, json.dumps(body).encode(), time.monotonic())
        self.services[service].apply(request)
