# METADATA
# description: Which grant decides a call, or which came nearest.
package effectgate.builtin.grants

import data.effectgate.builtin.arguments
import data.effectgate.builtin.globs

# METADATA
# description: The grants for this tenant, subject and tool. No reason speaks of any other.
named := [grant |
	some grant in input.grants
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
	])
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

_subject := input.operation.proposer if input.phase == "approve"

else := input.principal.subject

_lacks_task(grant) if {
	grant.require_task
	not input.task.id
}

_unmet(grant) := array.concat(
	[arguments.wanted(constraint) |
		some constraint in grant.arguments
		not arguments.satisfied(constraint)
	],
	["the call were part of a task" | _lacks_task(grant)],
)

_after(grant) := "" if grant.approvals == 0

else := concat("", [", with ", _approvals(grant.approvals), ","])

_approvals(number) := "1 approval" if number == 1

else := concat("", [format_int(number, 10), " approvals"])
