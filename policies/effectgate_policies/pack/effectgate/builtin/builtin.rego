# METADATA
# description: |
#   Joins the built-in verdict with a team's own rules, which can only tighten it.
#   The pack calls no built-in that WebAssembly leaves to the host, sprintf included:
#   those are slow there, and only approximate what an OPA server does.
package effectgate.builtin

import data.effectgate.builtin.phases
import data.effectgate.custom

decision := object.union(_decision, {"reasons": [_marked(reason) | some reason in _decision.reasons]}) if {
	input.before
} else := _decision

# The gateway keeps any other reason from the agent, once the policy has seen the pre-reads.
_marked(reason) := reason if {
	reason.code in {"custom_denied", "custom_approval"}
	not _is_fixed(reason.message)
} else := object.union(reason, {"quotes_no_pre_read": true})

# The build lists the messages that are written out in a rule's head.
_is_fixed(message) if message in custom.effectgate_fixed_messages

_decision := phases.verdict if {
	input.phase == "list"
} else := _refusal([{"code": "policy_fault", "message": _fault}]) if {
	_fault
} else := _refusal(array.concat(_builtin_denials, _custom_denials)) if {
	count(_custom_denials) > 0
} else := {
	"allow": true,
	"approvals_required": _custom_approvals,
	"reasons": array.concat(phases.verdict.reasons, _why_raised),
} if {
	_custom_approvals > phases.verdict.approvals_required
	phases.verdict.allow
	input.phase in {"propose", "read", "dispatch", "resume", "approve"}
} else := object.union(phases.verdict, {"reasons": array.concat(phases.verdict.reasons, _explanations)}) if {
	count(_explanations) > 0
	phases.verdict.approvals_required > 0
} else := phases.verdict

_why_raised := _explanations if {
	count(_explanations) > 0
} else := [{
	"code": "approval_required",
	"message": concat("", [
		"effectgate.custom raises the approvals needed to ",
		format_int(_custom_approvals, 10),
	]),
}]

_explanations := sort({{"code": "custom_approval", "message": member.reason} |
	some member in _members(custom.approvals_required)
	member.count > 0
})

_refusal(reasons) := {"allow": false, "approvals_required": 0, "reasons": reasons}

default _builtin_denials := []

_builtin_denials := phases.verdict.reasons if not phases.verdict.allow

_custom_denials := sort([{"code": "custom_denied", "message": message} |
	some message in _members(custom.deny)
])

_custom_approvals := max([_count_in(member) | some member in _members(custom.approvals_required)])

_count_in(member) := member.count if {
	object.keys(member) == {"count", "reason"}
	is_string(member.reason)
} else := member

# A rule of the wrong shape would otherwise be skipped, and what it forbids allowed.
_fault := "effectgate.custom.deny must be a set of messages: write `deny contains \"why\" if ...`" if {
	value := custom.deny
	not _are_messages(value)
} else := "effectgate.custom.approvals_required must be a whole number from 0 up, or a set of them" if {
	some value in _members(custom.approvals_required)
	not _is_count(_count_in(value))
}

_members(value) := value if type_name(value) in {"set", "array"}

else := [value]

_are_messages(value) if {
	type_name(value) in {"set", "array"}
	every message in value {
		is_string(message)
	}
}

_is_count(value) if {
	is_number(value)
	value >= 0
	value == floor(value)
}
