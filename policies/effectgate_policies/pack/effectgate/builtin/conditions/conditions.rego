# METADATA
# description: |
#   The conditions of a grant that depend on what the gateway remembers: `unless_labels`,
#   `vouched` and `after`. Each rule says when a condition is met, so input that is missing
#   or of an unexpected type never matches. No message holds an argument's value.
package effectgate.builtin.conditions

import data.effectgate.builtin.arguments

met(grant) if {
	_is_unlabelled(grant)
	_is_vouched(grant)
	_is_preceded(grant)
}

# METADATA
# description: What the unmet conditions ask for, to follow "would allow this if".
wanted(grant) := [words.wanted | some words in _misses(grant)]

# METADATA
# description: Why they are unmet, as statements for an approver.
causes(grant) := [words.cause | some words in _misses(grant)]

_is_unlabelled(grant) if {
	not grant.unless_labels
} else if {
	is_array(input.scope.labels)
	_labels_held(grant) == []
}

_labels_held(grant) := [label |
	some label in grant.unless_labels
	label in input.scope.labels
]

_is_vouched(grant) if {
	not grant.vouched
} else if {
	every place in grant.vouched {
		_all_trusted(place)
	}
}

_all_trusted(place) if {
	is_array(input.scope.trusted)
	values := _values(place)
	every value in values {
		value in _trusted
	}
}

_trusted contains value if {
	some value in input.scope.trusted
	type_name(value) in {"string", "number"}
}

# Undefined if the arguments do not have the shape that the path describes.
_values(place) := _listed(_at(input.manifest.arguments, place.path)) if {
	not place.each
} else := [] if {
	_at(input.manifest.arguments, place.path) == null
} else := [value | some each in found; some value in each] if {
	items := _at(input.manifest.arguments, place.path)
	is_array(items)
	found := [_of_item(item, place.each) | some item in items]
	count(found) == count(items)
}

_of_item(item, path) := [item] if {
	path == []
} else := _listed(_at(item, path))

_listed(value) := [] if {
	value == null
} else := value if {
	is_array(value)
} else := [value]

# Null if the value is absent. Undefined if text or a list stands where an object should be.
_at(root, path) := object.get(root, path, null) if {
	is_object(root)
	every length, _ in path {
		type_name(object.get(root, array.slice(path, 0, length), null)) in {"object", "null"}
	}
}

_is_preceded(grant) if {
	not grant.after
} else if {
	some earlier in input.earlier
	earlier.tool == grant.after.tool
	is_number(earlier.age_ms)
	earlier.age_ms <= grant.after.within_ms
	every place in grant.after.same {
		value := _at(input.manifest.arguments, place.path)
		value != null
		value == _at(earlier.arguments, place.path)
	}
	every constraint in grant.after.arguments {
		arguments.holds(constraint, earlier.arguments)
	}
}

_misses(grant) := [miss | some part in parts; some miss in part] if {
	parts := [
		[_vouched_miss(grant, place) |
			some place in grant.vouched
			not _all_trusted(place)
		],
		[_label_miss(grant) | not _is_unlabelled(grant)],
		[_after_miss(grant.after) | not _is_preceded(grant)],
	]
}

_label_miss(grant) := {
	"wanted": concat("", ["the agent had read nothing labelled ", _quoted(held, " or ")]),
	"cause": concat("", ["the agent has read content labelled ", _quoted(held, " and ")]),
} if {
	held := _labels_held(grant)
	held != []
} else := _no_scope

_no_scope := {"wanted": "the agent's scope were known", "cause": "the agent's scope is not known"}

_vouched_miss(grant, place) := {
	"wanted": concat("", ["`", place.name, "` had the shape that this path describes"]),
	"cause": concat("", ["the arguments do not have the shape that `", place.name, "` describes"]),
} if {
	not _values(place)
} else := {
	"wanted": concat("", ["every value of `", name, "` came from the task or from ", _sources(grant)]),
	"cause": concat("", [_stranger(place), " of `", name, "` came from neither the task nor ", _sources(grant)]),
} if {
	is_array(input.scope.trusted)
	name := trim_suffix(place.name, ".*")
} else := _no_scope

# Which value is not trusted, so that an approver can find it in a long list.
_stranger(place) := "the value" if {
	count(_values(place)) == 1
} else := concat(" ", ["value", positions[0]]) if {
	positions := _untrusted_positions(place)
	count(positions) == 1
} else := concat(" ", ["values", concat(", ", positions)]) if {
	positions := _untrusted_positions(place)
	count(positions) <= 5
} else := concat(" ", [format_int(count(_untrusted_positions(place)), 10), "values"])

_untrusted_positions(place) := [format_int(position + 1, 10) |
	some position, value in _values(place)
	not value in _trusted
]

_sources(grant) := _quoted(grant.vouched_by, " or ") if {
	count(grant.vouched_by) in {1, 2, 3}
} else := "a tool that vouches for values"

_after_miss(after) := {
	"wanted": concat("", ["a call of ", described, " had been verified", period, " and not compensated"]),
	"cause": concat("", ["no call of ", described, " has been verified", period, " and still stands"]),
} if {
	names := [place.name | some place in after.same]
	limits := [arguments.wanted(constraint) | some constraint in after.arguments]
	parts := [
		[_quoted([after.tool], "")],
		[concat("", [" with the same ", _quoted(names, " and ")]) | names != []],
		[concat("", [" (one would count only if its ", concat(" and its ", limits), ")"]) | limits != []],
	]
	described := concat("", [part[0] | some part in parts])
	period := concat("", [" in the last ", after.within])
}

_quoted(names, separator) := concat(separator, [concat("", ["`", name, "`"]) | some name in names])
