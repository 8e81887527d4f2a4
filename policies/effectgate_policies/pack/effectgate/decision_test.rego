package effectgate_test

import data.effectgate

_small := {
	"label": "grant small",
	"tenant": "acme",
	"subjects": ["bot"],
	"tools": ["refund"],
	"arguments": [{"name": "amount", "path": ["amount"], "max": 100}],
	"approvals": 0,
}

_large := object.union(_small, {
	"label": "grant large",
	"arguments": [{"name": "amount", "path": ["amount"], "max": 900}],
	"approvals": 2,
	"approvers": ["finance-*"],
})

_base_input := {
	"phase": "propose",
	"principal": {"subject": "bot", "tenant": "acme", "roles": ["agent"]},
	"manifest": {"tenant": "acme", "tool": "refund", "arguments": {"amount": 50}},
	"operation": {"proposer": "bot", "compensates": null},
	"task": null,
	"grants": [_large, _small],
}

_decide(changes) := decision if {
	policy_input := object.union(_base_input, changes)
	decision := effectgate.decision with input as policy_input
}

_amount(amount) := {"manifest": {"arguments": {"amount": amount}}}

_as(phase, subject, role) := {"phase": phase, "principal": {"subject": subject, "roles": [role]}}

_outcome(decision) := [decision.allow, decision.approvals_required, decision.reasons[0].code]

test_the_least_demanding_match_applies if {
	_decide({}).reasons == [{"code": "granted", "message": "allowed by grant small"}]
	_outcome(_decide({})) == [true, 0, "granted"]
}

test_a_larger_call_needs_approvals if {
	decision := _decide(_amount(500))
	_outcome(decision) == [true, 2, "approval_required"]
	decision.reasons[0].message == "grant large needs 2 approvals from finance-*"
}

test_a_denial_names_the_nearest_grant if {
	decision := _decide(_amount(7777))
	_outcome(decision) == [false, 0, "grant_not_met"]
	expected := "grant large would allow this, with 2 approvals, if amount were a number of at most 900"
	decision.reasons[0].message == expected
}

test_a_grant_for_something_else_neither_allows_nor_shows[change] if {
	some change in [{"tenant": "globex"}, {"subjects": ["other"]}, {"tools": ["charge"]}]
	decision := _decide({"grants": [object.union(_small, change)]})
	_outcome(decision) == [false, 0, "no_grant"]
	not contains(json.marshal(decision), "small")
}

test_another_tenant_is_refused_in_every_phase[phase] if {
	some phase in ["propose", "read", "dispatch", "resume", "approve", "resolve", "revalidate", "list"]
	principal := {"tenant": "globex", "roles": ["agent", "approver", "operator"]}
	_outcome(_decide({"phase": phase, "principal": principal})) == [false, 0, "wrong_tenant"]
}

test_a_principal_of_all_tenants_may_act_in_one if _decide({"principal": {"tenant": "*"}}).allow

test_who_may_act[[phase, subject, role]] if {
	some [phase, subject, role, code] in [
		["read", "bot", "agent", "granted"],
		["dispatch", "bot", "auditor", "missing_role"],
		["propose", "bot", "operator", "missing_role"],
		["list", "bot", "approver", "missing_role"],
		["list", "other", "agent", "no_grant"],
		["resume", "bot", "agent", "granted"],
		["resume", "other", "agent", "not_proposer"],
		["resume", "other", "operator", "permitted"],
		["resolve", "bot", "agent", "missing_role"],
		["resolve", "other", "operator", "permitted"],
		["revalidate", "bot", "agent", "permitted"],
		["revalidate", "other", "operator", "permitted"],
		["revalidate", "other", "approver", "not_proposer"],
		["approve", "other", "approver", "permitted"],
		["approve", "other", "operator", "missing_role"],
		["approve", "bot", "approver", "self_approval"],
		["invent", "bot", "operator", "unknown_phase"],
	]
	decision := _decide(_as(phase, subject, role))
	_outcome(decision) == [code in {"granted", "permitted"}, 0, code]
}

test_an_operator_may_compensate_under_a_grant if {
	undoing := {"operation": {"compensates": "op_1"}}
	_decide(object.union(_as("propose", "bot", "operator"), undoing)).allow
	not _decide(object.union(_as("propose", "other", "operator"), undoing)).allow
}

test_only_the_deciding_grants_approvers_may_approve[[subject, amount]] if {
	some [subject, amount, outcome] in [
		["finance-lead", 500, [true, 2, "permitted"]],
		["sales-lead", 500, [false, 0, "approver_not_listed"]],
		["finance-lead", 7777, [false, 0, "no_grant"]],
	]
	_outcome(_decide(object.union(_as("approve", subject, "approver"), _amount(amount)))) == outcome
}

test_a_grant_can_require_a_task if {
	grants := [object.union(_small, {"require_task": true})]
	endswith(_decide({"grants": grants}).reasons[0].message, "if the call were part of a task")
	_decide({"grants": grants, "task": {"id": "task_1"}}).allow
}

test_listing_ignores_arguments_and_custom_rules if {
	policy_input := object.union(_amount(7777), {"phase": "list"})
	_decide(policy_input).allow with effectgate.custom.deny as {"frozen"}
}

test_a_custom_denial_overrides_a_grant[phase] if {
	some phase in ["propose", "read", "dispatch", "resume", "resolve", "revalidate"]
	policy_input := {"phase": phase, "principal": {"roles": ["agent", "operator"]}}
	decision := _decide(policy_input) with effectgate.custom.deny as {"frozen"}
	decision == {"allow": false, "approvals_required": 0, "reasons": [{"code": "custom_denied", "message": "frozen"}]}
}

test_custom_approvals_only_raise_the_number[[custom, amount]] if {
	some [custom, amount, total] in [[1, 50, 1], [0, 500, 2], [{1, 3}, 500, 3], [set(), 50, 0]]
	decision := _decide(_amount(amount)) with effectgate.custom.approvals_required as custom
	[decision.allow, decision.approvals_required] == [true, total]
}

test_custom_approvals_do_not_lift_a_denial if {
	not _decide(_amount(7777)).allow with effectgate.custom.approvals_required as 1
}

test_a_malformed_deny_is_a_fault[value] if {
	some value in [true, false, null, "frozen", {}, {"frozen": true}, {1}, [{"message": "frozen"}]]
	_outcome(_decide({})) == [false, 0, "policy_fault"] with effectgate.custom.deny as value
}

test_a_malformed_number_of_approvals_is_a_fault[value] if {
	some value in ["2", true, false, null, -1, 1.5, {}, {1, "2"}]
	_outcome(_decide({})) == [false, 0, "policy_fault"] with effectgate.custom.approvals_required as value
}
