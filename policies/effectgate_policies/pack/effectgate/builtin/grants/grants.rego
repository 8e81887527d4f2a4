# METADATA
# description: Which grant decides a call, or which came nearest.
package effectgate.builtin.grants

import data.effectgate.builtin.arguments
import data.effectgate.builtin.conditions
import data.effectgate.builtin.globs

# METADATA
# description: The grants for this tenant, subject and tool. No reason speaks of any other.
named := [grant |
	some grant in _written
	grant.tenant in [input.manifest.tenant, "*"]
	globs.match_any(grant.tools, input.manifest.tool)
	globs.match_any(grant.subjects, _subject)
]

# METADATA
# description: The match that needs the fewest approvals; among equals, the first written.
deciding := named[best[1]] if {
	best := min([[grant.approvals, position] |
		some position, grant in named
		not _lacks_task(grant)
		every constraint in grant.arguments {
			arguments.satisfied(constraint)
		}
		conditions.met(grant)
	])
}

# METADATA
# description: |
#   Why no grant with fewer approvals matched. It is given where some grant is conditional,
#   since an approver cannot then tell the cause from the call alone.
# scope: document
default easier_misses := []

easier_misses := [{"code": "easier_grant_not_met", "message": concat(", and ", array.slice(causes, 0, 6))}] if {
	input.conditional_grants
	found := [cause |
		some grant in named
		grant.approvals < deciding.approvals
		some cause in _causes(grant)
	]
	causes := [cause |
		some position, cause in found
		not cause in array.slice(found, 0, position)
	]
	causes != []
}

approvals_wanted := array.concat(
	[deciding.label, " needs ", _approvals(deciding.approvals)],
	[concat("", [" from ", concat(" or ", approvers)]) | approvers := deciding.approvers],
)

# METADATA
# description: |
#   Up to three grants with the fewest unmet conditions.
#   Those asking more approvals come first, since they tend to be the widest.
near_misses := [{"code": "grant_not_met", "message": message} |
	ranked := sort([[count(_unmet(grant)), 0 - grant.approvals, position] | some position, grant in named])
	some rank in array.slice(ranked, 0, 3)
	rank[0] == ranked[0][0]
	grant := named[rank[2]]
	message := concat("", [grant.label, " would allow this", _after(grant), " if ", concat(" and ", _unmet(grant))])
]

_written := input.grants if {
	not input.conditional_grants
} else := [entry[3] | some entry in sort(array.concat(
	[[grant.follows, 0, position, grant] | some position, grant in input.conditional_grants],
	[[position, 1, 0, grant] | some position, grant in input.grants],
))]

_subject := input.operation.proposer if input.phase == "approve"

else := input.principal.subject

_lacks_task(grant) if {
	grant.require_task
	not input.task.id
}

_unmet(grant) := _joined([
	_unmet_arguments(grant),
	["the call were part of a task" | _lacks_task(grant)],
	conditions.wanted(grant),
])

_causes(grant) := _joined([
	[concat("", [grant.label, " would apply only if ", wanted]) | some wanted in _unmet_arguments(grant)],
	["the call is not part of a task" | _lacks_task(grant)],
	conditions.causes(grant),
])

_unmet_arguments(grant) := [arguments.wanted(constraint) |
	some constraint in grant.arguments
	not arguments.satisfied(constraint)
]

_joined(lists) := [item | some list in lists; some item in list]

_after(grant) := "" if grant.approvals == 0

else := concat("", [", with ", _approvals(grant.approvals), ","])

_approvals(number) := "1 approval" if number == 1

else := concat("", [format_int(number, 10), " approvals"])
