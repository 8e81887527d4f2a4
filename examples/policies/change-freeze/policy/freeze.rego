package effectgate.custom

deny contains concat("", ["production is frozen through ", period.last, ": ", period.why]) if {
	# Asking again at dispatch stops a call that was approved or queued before the freeze.
	# Leaving out the other phases lets an operator settle what is already under way.
	input.phase in {"propose", "dispatch"}
	input.manifest.arguments.environment == "production"
	some period in data.freeze.periods
	input.time.date >= period.first
	input.time.date <= period.last
}
