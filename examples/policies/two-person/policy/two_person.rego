package effectgate.custom

approvals_required contains 2 if _is_production

deny contains "only operations may approve a change to production" if {
	input.phase == "approve"
	_is_production
	not startswith(input.principal.subject, "ops-")
}

_is_production if input.manifest.arguments.environment == "production"
