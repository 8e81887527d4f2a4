# METADATA
# description: Who may do what in each phase. The first rule of a chain that applies decides.
package effectgate.builtin.phases

import data.effectgate.builtin.globs
import data.effectgate.builtin.grants

verdict := _denied("wrong_tenant", ["this credential belongs to another tenant"]) if {
	not _in_tenant
} else := _call if {
	input.phase in {"propose", "read", "dispatch"}
} else := _list if {
	input.phase == "list"
} else := _approve if {
	input.phase == "approve"
} else := _resume if {
	input.phase == "resume"
} else := _resolve if {
	input.phase == "resolve"
} else := _revalidate if {
	input.phase == "revalidate"
} else := _denied("unknown_phase", ["the built-in policy has no rule for this phase"])

_call := _missing_role("agent") if {
	not _may_call
} else := _allowed("granted", ["allowed by ", grants.deciding.label], 0) if {
	grants.deciding.approvals == 0
} else := {"allow": true, "approvals_required": grants.deciding.approvals, "reasons": reasons} if {
	grants.deciding
	needed := {"code": "approval_required", "message": concat("", grants.approvals_wanted)}
	reasons := array.concat([needed], grants.easier_misses)
} else := {"allow": false, "approvals_required": 0, "reasons": grants.near_misses} if {
	count(grants.named) > 0
} else := _no_grant

_list := _missing_role("agent") if {
	not _may_call
} else := _allowed("granted", ["named in ", grants.named[0].label], 0) if {
	count(grants.named) > 0
} else := _no_grant

# The grants here are the proposer's, so a refusal does not describe them.
_approve := _denied("self_approval", ["nobody approves their own operation; ask another approver"]) if {
	_is_proposer
} else := _missing_role("approver") if {
	not "approver" in input.principal.roles
} else := _denied("no_grant", ["no grant allows the proposer this call, so it cannot be approved"]) if {
	not grants.deciding
} else := _denied("approver_not_listed", [input.principal.subject, " is not among the approvers of ", label]) if {
	label := grants.deciding.label
	approvers := grants.deciding.approvers
	not globs.match_any(approvers, input.principal.subject)
} else := _allowed("permitted", ["may approve under ", grants.deciding.label], grants.deciding.approvals)

_resume := _allowed("permitted", ["an operator may resume"], 0) if {
	_is_operator
} else := _call if {
	_is_proposer
} else := _denied("not_proposer", ["only the proposer or an operator may resume"])

_resolve := _allowed("permitted", ["an operator may resolve"], 0) if {
	_is_operator
} else := _missing_role("operator")

_revalidate := _allowed("permitted", ["an operator may revalidate"], 0) if {
	_is_operator
} else := _allowed("permitted", ["the proposer may revalidate"], 0) if {
	_is_proposer
} else := _denied("not_proposer", ["only the proposer or an operator may revalidate"])

_in_tenant if input.principal.tenant in [input.manifest.tenant, "*"]

_is_proposer if input.principal.subject == input.operation.proposer

_is_operator if "operator" in input.principal.roles

_may_call if {
	"agent" in input.principal.roles
} else if {
	_is_operator
	is_string(input.operation.compensates)
}

_no_grant := _denied("no_grant", [
	"no grant lets ", input.principal.subject, " call ", input.manifest.tool,
	" in tenant ", input.manifest.tenant, "; one must be added under `grants`",
])

_missing_role(role) := _denied("missing_role", [input.principal.subject, " needs the role ", role])

_allowed(code, words, approvals) := {
	"allow": true,
	"approvals_required": approvals,
	"reasons": [{"code": code, "message": concat("", words)}],
}

_denied(code, words) := {
	"allow": false,
	"approvals_required": 0,
	"reasons": [{"code": code, "message": concat("", words)}],
}
