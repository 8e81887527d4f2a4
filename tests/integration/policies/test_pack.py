"""The Rego pack's own checks, and that what is generated from the sources is current."""

import json
import subprocess
from typing import get_args

import jsonschema_rs
import pytest

from effectgate.identity import Role
from effectgate_journal.model.states import State
from effectgate_policies import moment
from effectgate_policies.build.compiler import COMPILED_PACK, compile_pack
from effectgate_policies.build.sources import PACK, digest, pack_sources
from effectgate_policies.engines.encoding import encode
from effectgate_policies.engines.grant_index import GrantIndex
from effectgate_policies.engines.wasm.evaluator import Program
from effectgate_policies.policy_input import ROLES, STATES, input_schema
from tests import ROOT
from tests.integration.policies.inputs import grant, policy_input
from tests.support.programs import program

SCHEMA = ROOT / "docs" / "policy-input.schema.json"
BUILD = json.loads((ROOT / "policies" / "pack-build.json").read_text())
STALE = "stale: run `make generate`"


@pytest.mark.parametrize(
    "command",
    [
        ["opa", "test", "--fail-on-empty", "."],
        ["opa", "fmt", "--list", "--fail", "."],
        ["opa", "check", "--strict", "--ignore=*_test.rego", f"--schema={SCHEMA}", "."],
        ["regal", "lint", "."],
    ],
    ids=lambda command: " ".join(command[:2]),
)
def test_the_pack_passes(command):
    finished = subprocess.run(
        [program(command[0]), *command[1:]],
        cwd=PACK,
        env={"REGAL_DISABLE_VERSION_CHECK": "true"},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr


def test_the_shipped_module_was_built_from_todays_sources():
    assert BUILD["sources"] == pack_sources().digest(), STALE
    assert BUILD["wasm"] == digest(COMPILED_PACK.read_bytes()), STALE


def test_the_same_compiler_rebuilds_the_shipped_module_byte_for_byte(opa_on_path):
    if subprocess.check_output(["opa", "version"], text=True).split()[1] != BUILD["opa"]:
        pytest.skip(f"the shipped module was built by opa {BUILD['opa']}")
    assert digest(compile_pack()) == BUILD["wasm"], STALE


def test_the_pack_calls_nothing_on_the_host():
    assert Program(COMPILED_PACK.read_bytes(), with_pack=True).builtins == {}


def test_the_schema_lists_the_gateways_own_roles_and_states():
    assert set(ROLES) == set(get_args(Role))
    assert set(STATES) == set(State)


def test_the_published_schema_is_current():
    assert json.loads(SCHEMA.read_text()) == input_schema(), STALE


def test_the_published_schema_describes_what_a_policy_is_given():
    full = grant(
        arguments={"items.*.n": {"min": 1, "one_of": [1, None]}, "path": {"prefix": "/"}},
        approvals=1,
        approvers=["ann"],
        require_task=True,
    )
    document = json.loads(encode(GrantIndex([full]).with_grants(policy_input({"n": 1}))))
    validator = jsonschema_rs.validator_for(input_schema())
    assert len(document["grants"]) == 1
    assert validator.is_valid(document)
    assert not validator.is_valid({**document, "phase": "guess"})


def test_a_moment_is_spelt_out_in_utc():
    assert moment(1_798_761_599_999) == {
        "unix_ms": 1_798_761_599_999,
        "rfc3339": "2026-12-31T23:59:59Z",
        "date": "2026-12-31",
        "weekday": "Thursday",
        "hour": 23,
        "minute": 59,
    }
