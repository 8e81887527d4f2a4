"""Turns tracing on if the standard `OTEL_*` variables ask for it, and only then imports the SDK."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fastapi import FastAPI

    from effectgate.telemetry.exporting import Export

_export: "Export | None" = None


def _is_wanted() -> bool:
    def setting(name: str) -> str:
        return os.environ.get(f"OTEL_{name}", "").strip().lower()

    if setting("SDK_DISABLED") == "true":
        return False
    if exporters := setting("TRACES_EXPORTER"):
        return "otlp" in map(str.strip, exporters.split(","))
    return bool(setting("EXPORTER_OTLP_ENDPOINT") or setting("EXPORTER_OTLP_TRACES_ENDPOINT"))


@contextmanager
def exported(deployment: str) -> Iterator[None]:
    """Enter it before the engine starts, so that recovery is traced as well."""
    global _export
    if _is_wanted():
        from effectgate.telemetry.exporting import start_export

        _export = start_export(deployment)
    try:
        yield
    finally:
        if _export:
            _export.close()
        _export = None


def instrument(app: "FastAPI") -> None:
    if _export:
        _export.instrument(app)
