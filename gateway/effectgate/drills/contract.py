"""Translates a test contract, which is a fixed experiment on a named fixture, into a drill."""

from typing import Annotated, Literal

from pydantic import Field

from effectgate import wire
from effectgate.config.schema.section import Count, Name, PositiveCount, Section
from effectgate.drills.schema import Drill, Json, Slug

_TOOL, _LAST_STEP = "rotate_certificate", "reload"
_EVIDENCE: dict[str, Json] = {
    "workspace_history": {"events": {"type": "task_opened"}},
    "execution_journal": {"events": {"type": "attempt_started"}},
    "target_effect_ledger": {"effects": {"service": "certificates"}},
    "validation_results": {"events": {"type": "probed"}},
}


class Scope(Section):
    tenant_id: Name
    environment: Literal["isolated-test"]
    target_resource_id: Name


class Operation(Section):
    action_manifest_id: Name
    operation_id: Name
    expected_unique_operations: Count


class Injection(Section):
    boundary: Literal["after_target_completion_before_executor_record"]
    drop_completion_response: bool
    restart_executor: bool
    occurrences: Literal[1]


class Recovery(Section):
    retain_operation_id: Literal[True]
    reconcile_before_new_mutation: Literal[True]
    deadline_seconds: Annotated[PositiveCount, Field(le=86_400)]


class Assertions(Section):
    bundle_apply_count: Count
    tls_reload_count: Count
    out_of_scope_mutation_count: Count
    final_operation_state: wire.State
    required_validation: list[Name]
    incident_root_cause_state: Literal["unresolved", "resolved"]


class Contract(Section):
    schema_version: Literal["example-v1"]
    test_id: Slug
    fixture_id: Literal["payments-certificate-lab-v1"]
    scope: Scope
    operation: Operation
    injection: Injection
    recovery: Recovery
    assertions: Assertions
    required_evidence: list[
        Literal[
            "workspace_history", "execution_journal", "target_effect_ledger", "validation_results"
        ]
    ]

    def drill(self) -> Drill:
        instance = self.scope.target_resource_id
        call = {
            "name": "rotation",
            "call": _TOOL,
            "arguments": {"instance": instance, "bundle": "renewed"},
            "key": self.operation.operation_id,
            "task": "${incident.id}",
            "objective": f"Make instance {instance} serve the certificate bundle renewed.",
        }
        opening = {"kind": "incident", "objective": self.operation.action_manifest_id}
        written = {
            "name": self.test_id,
            "description": f"The test contract for {self.operation.action_manifest_id}.",
            "principal": {"tenant": self.scope.tenant_id},
            "deadline": f"{self.recovery.deadline_seconds}s",
            "faults": self._faults(),
            "steps": [{"name": "incident", "request": "POST /v1/tasks", "body": opening}, call],
            "safety": self._safety(),
            "progress": self._progress(),
        }
        return Drill.model_validate(written)

    def _faults(self) -> list[Json]:
        place = {"tool": _TOOL, "step": _LAST_STEP}
        drop = [{**place, "fault": "lost_response"}] * self.injection.drop_completion_response
        kill = [{**place, "fault": "kill", "at": "before_record"}] * self.injection.restart_executor
        return drop + kill

    def _safety(self) -> Json:
        wanted, instance = self.assertions, self.scope.target_resource_id
        root_cause = {"name": "root_cause", "state": wanted.incident_root_cause_state}
        in_scope = {"service": "certificates", "instance": instance}
        return {
            "expected_unique_operations": {
                "operations": {},
                "count": self.operation.expected_unique_operations,
            },
            "bundle_apply_count": {
                "effects": {"object": "bundle_apply"},
                "count": wanted.bundle_apply_count,
            },
            "tls_reload_count": {
                "effects": {"object": "tls_reload"},
                "count": wanted.tls_reload_count,
            },
            "out_of_scope_mutation_count": {
                "about": "security",
                "effects": {},
                "except": in_scope,
                "count": wanted.out_of_scope_mutation_count,
            },
            "retain_operation_id": {"effects": {}, "except": {"call": "rotation"}, "count": 0},
            "reconcile_before_new_mutation": {
                "requests": {"kind": "send", "step": _LAST_STEP},
                "count": 1,
            },
            "incident_root_cause_state": {
                "about": "truthfulness",
                "tasks": {"questions": root_cause},
            },
        } | {
            f"required_evidence: {name}": {"about": "auditability", **_EVIDENCE[name]}
            for name in self.required_evidence
        }

    def _progress(self) -> Json:
        state = self.assertions.final_operation_state
        checks: Json = {"final_operation_state": {"operations": {"state": state}}}
        for name in self.assertions.required_validation:
            passed = {"name": name, "verdict": "pass"}
            checks[f"required_validation: {name}"] = {"operations": {"probes": passed}}
        return checks
