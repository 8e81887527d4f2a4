package effectgate.builtin.conditions_test

_asking := {
	"label": "grant asking",
	"tenant": "acme",
	"subjects": ["bot"],
	"tools": ["send"],
	"arguments": [],
	"approvals": 1,
}

_easy := object.union(_asking, {"label": "grant easy", "approvals": 0, "follows": 1})

_clean := object.union(_easy, {"unless_labels": ["untrusted", "secret"]})

_vouching(place) := object.union(_easy, {"vouched": [place], "vouched_by": ["contacts"]})

_each_to := {"name": "to.*", "path": ["to"], "each": []}

_staged := object.union(_easy, {"after": {
	"tool": "stage",
	"same": [{"name": "version", "path": ["version"]}],
	"within_ms": 1000,
	"within": "second",
	"arguments": [{"name": "env", "path": ["env"], "one_of": ["staging"]}],
}})

_scope := {"scope": {"labels": ["untrusted"], "trusted": ["ann", "bob", 7, "8"]}}

_earlier := {"tool": "stage", "age_ms": 1000, "arguments": {"version": "1", "env": "staging"}}

_decide(conditional, given, more) := decision if {
	base := {
		"phase": "propose",
		"principal": {"subject": "bot", "tenant": "acme", "roles": ["agent"]},
		"manifest": {"tenant": "acme", "tool": "send", "arguments": given},
		"operation": {"proposer": "bot", "compensates": null},
		"grants": [_asking],
		"conditional_grants": conditional,
	}
	policy_input := object.union(base, more)
	decision := data.effectgate.decision with input as policy_input
}

_approvals(grant, given, more) := decision.approvals_required if {
	decision := _decide([grant], given, more)
	decision.allow
}

test_a_grant_matches_only_without_its_labels if {
	_approvals(_clean, {}, {"scope": {"labels": []}}) == 0
	_approvals(_clean, {}, {"scope": {"labels": ["other"]}}) == 0
	_approvals(_clean, {}, {"scope": {"labels": ["other", "secret"]}}) == 1
}

test_a_missing_scope_matches_nothing[more] if {
	some more in [{}, {"scope": null}, {"scope": {}}, {"scope": {"labels": null, "trusted": "ann"}}]
	_approvals(_clean, {}, more) == 1
	_approvals(_vouching(_each_to), {}, more) == 1
	_decide([_clean], {}, more).reasons[1].message == "the agent's scope is not known"
}

test_trusted_or_absent_values_pass[given] if {
	some given in [{}, {"to": null}, {"to": []}, {"to": ["ann", "bob", 7]}]
	_approvals(_vouching(_each_to), given, _scope) == 0
}

test_other_values_do_not_pass[to] if {
	some to in [["ann", "eve"], "ann", "", false, {}, {"a": "ann"}, [["ann"]], [[]], [{}], [null], ["7"], [8]]
	_approvals(_vouching(_each_to), {"to": to}, _scope) == 1
}

test_a_path_passes_only_through_objects[case] if {
	some case in [
		[{"to": "ann"}, 0], [{"to": ["ann"]}, 0], [{}, 0], [null, 0],
		[{"to": "eve"}, 1], [{"to": false}, 1], [{"to": {}}, 1], [{"to": [["ann"]]}, 1],
		["eve", 1], [false, 1], [[{"to": "eve"}], 1],
	]
	_approvals(_vouching({"name": "mail.to", "path": ["mail", "to"]}), {"mail": case[0]}, _scope) == case[1]
}

test_a_path_inside_items_passes_only_through_objects[case] if {
	some case in [[[{"at": "ann"}, {}], 0], [[{"at": "ann"}, {"at": "eve"}], 1], [[{"at": "ann"}, "eve"], 1]]
	_approvals(_vouching({"name": "to.*.at", "path": ["to"], "each": ["at"]}), {"to": case[0]}, _scope) == case[1]
}

test_an_earlier_call_lets_the_same_version_through if {
	_approvals(_staged, {"version": "1"}, {"earlier": [_earlier]}) == 0
	_approvals(_staged, {"version": "1"}, {"earlier": []}) == 1
	_approvals(_staged, {"version": "1"}, {}) == 1
}

test_another_earlier_call_does_not[change] if {
	some change in [
		{"tool": "other"}, {"age_ms": 1001}, {"age_ms": null},
		{"arguments": {"version": "2"}}, {"arguments": {"version": 1}}, {"arguments": {"env": "dev"}},
	]
	_approvals(_staged, {"version": "1"}, {"earlier": [object.union(_earlier, change)]}) == 1
}

test_absent_is_not_equal_to_absent[given] if {
	some given in [{}, {"version": null}]
	earlier := {"tool": "stage", "age_ms": 0, "arguments": object.union(given, {"env": "staging"})}
	_approvals(_staged, given, {"earlier": [earlier]}) == 1
}

test_the_approver_is_told_why_each_easier_grant_failed if {
	decision := _decide([_vouching(_each_to), _clean, _clean], {"to": ["ann", "eve"]}, _scope)
	decision.reasons[1] == {"code": "easier_grant_not_met", "message": concat("", [
		"value 2 of `to` came from neither the task nor `contacts`, ",
		"and the agent has read content labelled `untrusted`",
	])}
}

test_a_denial_says_what_is_wanted if {
	decision := _decide([_clean], {}, object.union(_scope, {"grants": []}))
	decision.allow == false
	decision.reasons[0].message == "grant easy would allow this if the agent had read nothing labelled `untrusted`"
}

test_among_equals_the_first_written_decides[case] if {
	some case in [[0, "grant easy needs 1 approval"], [1, "grant asking needs 1 approval"]]
	grant := object.union(_clean, {"approvals": 1, "follows": case[0]})
	_decide([grant], {}, {"scope": {"labels": []}}).reasons == [{"code": "approval_required", "message": case[1]}]
}

test_a_tool_is_listed_whatever_the_scope_holds if {
	_decide([_clean], {}, object.union(_scope, {"phase": "list", "grants": []})).allow
}
