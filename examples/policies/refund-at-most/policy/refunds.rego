package effectgate.custom

amount := input.manifest.arguments.amount

charge := input.before.charge.body

deny contains "a refund cannot be more than the charge" if {
	input.manifest.tool == "refund"
	amount > charge.amount
}

approvals_required contains {"count": 1, "reason": reason} if {
	input.manifest.tool == "refund"
	amount > charge.amount - charge.refunded
	reason := sprintf("%d of this charge of %d has been refunded already", [charge.refunded, charge.amount])
}
