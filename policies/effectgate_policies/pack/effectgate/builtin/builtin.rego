# METADATA
# description: |
#   Joins the built-in verdict with a team's own rules, which can only tighten it.
#   The pack calls no built-in that WebAssembly leaves to the host, sprintf included:
#   those are slow there, and only approximate what an OPA server does.
package effectgate.builtin

import data.effectgate.builtin.phases
import data.effectgate.custom

decision := phases.verdict if {
	input.phase == "list"
} else := _refusal([{"code": "policy_fault", "message": _fault}]) if {
	_fault
} else := _refusal(array.concat(_builtin_denials, _custom_denials)) if {
	count(_custom_denials) > 0
} else := {
	"allow": true,
	"approvals_required": _custom_approvals,
	"reasons": array.concat(phases.verdict.reasons, [{
		"code": "approval_required",
		"message": concat("", [
			"effectgate.custom raises the approvals needed to ",
			format_int(_custom_approvals, 10),
		]),
	}]),
} if {
	_custom_approvals > phases.verdict.approvals_required
	phases.verdict.allow
	input.phase in {"propose", "read", "dispatch", "resume", "approve"}
} else := phases.verdict

_refusal(reasons) := {"allow": false, "approvals_required": 0, "reasons": reasons}

default _builtin_denials := []

_builtin_denials := phases.verdict.reasons if not phases.verdict.allow

_custom_denials := sort([{"code": "custom_denied", "message": message} |
	some message in _members(custom.deny)
])

_custom_approvals := max(_members(custom.approvals_required))

# A rule of the wrong shape would otherwise be skipped, and what it forbids allowed.
_fault := "effectgate.custom.deny must be a set of messages: write `deny contains \"why\" if ...`" if {
	value := custom.deny
	not _are_messages(value)
} else := "effectgate.custom.approvals_required must be a whole number from 0 up, or a set of them" if {
	some value in _members(custom.approvals_required)
	not _is_count(value)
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
