"""Regenerates what is derived from the pack and the input types: `make generate`."""

import json
import subprocess
from pathlib import Path

from effectgate_policies.build.compiler import COMPILED_PACK, compile_pack
from effectgate_policies.build.sources import digest, pack_sources
from effectgate_policies.policy_input import input_schema

HERE = Path(__file__).parent


def write_json(path: Path, document: object) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")


def main() -> None:
    wasm = compile_pack()
    COMPILED_PACK.write_bytes(wasm)
    compiler = subprocess.check_output(["opa", "version"], text=True).split()[1]
    record = {"opa": compiler, "sources": pack_sources().digest(), "wasm": digest(wasm)}
    write_json(HERE / "pack-build.json", record)
    write_json(HERE.parent / "docs" / "policy-input.schema.json", input_schema())


if __name__ == "__main__":
    main()
