# METADATA
# description: |
#   Whether the call's arguments satisfy one constraint of a grant.
#   Each check tests the type first, because in Rego any string is greater than any number.
package effectgate.builtin.arguments

satisfied(constraint) if holds(constraint, input.manifest.arguments)

# A missing argument reads as an object, which no check accepts.
holds(constraint, given) if {
	not constraint.each
	_accepts(constraint, _at(given, constraint.path))
}

# An empty list does not match: to many tools it means "everything".
holds(constraint, given) if {
	inner := constraint.each
	items := _at(given, constraint.path)
	is_array(items)
	count(items) > 0
	every item in items {
		_accepts(constraint, _at(item, inner))
	}
}

# METADATA
# description: What the constraint asks for, in words that hold no argument's value.
wanted(constraint) := concat("", [constraint.name, " were ", concat(", ", phrases)]) if {
	bounds := _bounds(constraint)
	groups := [
		[concat(" ", ["a number of", concat(" and ", bounds)]) | bounds != []],
		[_choices(values) | values := constraint.one_of],
		[concat("", ["text that starts with `", text, "` and has no `..` segment"]) | text := constraint.prefix],
		[concat("", ["text that matches `", text, "`"]) | text := constraint.pattern],
	]
	phrases := [group[0] | some group in groups]
}

# METADATA
# description: Asked at load, so that a pattern which could never match is reported then.
invalid_patterns := [concat("", [grant.label, ", argument ", constraint.name]) |
	some grant in input.grants
	some constraint in grant.arguments
	false in [regex.is_valid(constraint.pattern), regex.is_valid(_anchored(constraint.pattern))]
]

# METADATA
# description: Asked of earlier calls, so that the gateway can index those that an `after` accepts.
meeting := [position |
	some position, call in input.earlier
	every constraint in input.conditional_grants[0].after.arguments {
		holds(constraint, call.arguments)
	}
]

_at(value, path) := value if path == []

else := object.get(value, path, {})

_accepts(constraint, value) if {
	_at_least(constraint, value)
	_at_most(constraint, value)
	_listed(constraint, value)
	_prefixed(constraint, value)
	_patterned(constraint, value)
}

_at_least(constraint, value) if {
	not constraint.min
} else if {
	is_number(value)
	value >= constraint.min
}

_at_most(constraint, value) if {
	not constraint.max
} else if {
	is_number(value)
	value <= constraint.max
}

_listed(constraint, value) if {
	not constraint.one_of
} else if {
	value in constraint.one_of
}

_prefixed(constraint, value) if {
	not constraint.prefix
} else if {
	is_string(value)
	startswith(value, constraint.prefix)
	_never_climbs(value)

	# A URL parser drops these wherever they stand, which can bring two dots together.
	_never_climbs(replace(replace(replace(value, "\t", ""), "\r", ""), "\n", ""))
}

_patterned(constraint, value) if {
	not constraint.pattern
} else if {
	is_string(value)
	regex.match(_anchored(constraint.pattern), value)
}

_anchored(pattern) := concat("", [`\A(?:`, pattern, `)\z`])

# `/srv/out/../../etc` starts with `/srv/out/` too, as do its Windows and URL spellings.
# The first branch spares ordinary text the cost of compiling the expression.
_never_climbs(text) if {
	not contains(text, "..")
	not contains(text, "%")
} else if {
	regex.match(_climb, text) == false
}

# A lax decoder unescapes twice, trims blanks, and accepts `%u` and overlong UTF-8.
_climb := concat("", [`(?i)(\A|`, _slash, `)`, _blank, `*`, _dot, _blank, `*`, _dot, _segment_end])

_dot := `(\.|%(25)*(2e|u002e)|(%c0|(%e0|%f0%80)%80)%ae)`

_slash := `[/\\]|%(25)*(u00)?(2f|5c)|(%c0|(%e0|%f0%80)%80)%af|(%c1|(%e0|%f0%80)%81)%9c`

_blank := `( |%(25)*([01][0-9a-f]|20))`

_segment_end := concat("", [`(\z|[?#;\x00-\x20]|`, _blank, `|`, _slash, `)`])

_bounds(constraint) := array.concat(
	[concat(" ", ["at least", json.marshal(bound)]) | bound := constraint.min],
	[concat(" ", ["at most", json.marshal(bound)]) | bound := constraint.max],
)

_choices(values) := concat(" ", ["one of", concat(", ", [_shown(value) | some value in values])]) if {
	count(values) <= 10
} else := concat(" ", ["one of the", format_int(count(values), 10), "listed values"])

# The two engines escape text differently in json.marshal.
_shown(value) := concat("", ["`", value, "`"]) if is_string(value)

else := json.marshal(value)
