package effectgate.builtin.globs_test

import data.effectgate.builtin.globs

test_matches[[pattern, name]] if {
	some [pattern, name] in [
		["refund", "refund"],
		["*", "system:serviceaccount:ci/deploy.bot"],
		["support-*", "support-"],
		["*-agent", "support-agent"],
		["a*b*c", "a-b\n-c"],
		["node-?", "node-é"],
		["*[bot]", "renovate[bot]"],
	]
	globs.match_any(["other", pattern], name)
}

test_does_not_match[[pattern, name]] if {
	some [pattern, name] in [
		["refund", "refunds"],
		["refund", "Refund"],
		["support-*", "my-support-agent"],
		["*-agent", "support-agent\n"],
		["node-?", "node-10"],
		["a.?", "abc"],
		["*[bot]", "renovateb"],
		["a|b*?", "a"],
	]
	not globs.match_any([pattern], name)
}
