# METADATA
# description: |
#   Globs for subjects and tools: `*` is any run of characters and `?` is one. Nothing else is
#   special, unlike in glob.match, because subjects such as `renovate[bot]` are common.
package effectgate.builtin.globs

match_any(globs, name) if {
	name in globs
} else if {
	some pattern in globs
	_match(pattern, name)
}

# Compiling an expression costs more than a whole decision, so `stem*` does without.
_match(pattern, name) if {
	stem := trim_suffix(pattern, "*")
	stem != pattern
	not _is_wild(stem)
	startswith(name, stem)
} else if {
	_is_wild(pattern)
	pieces := [_piece(character) | some character in split(pattern, "")]
	regex.match(concat("", [`(?s)\A`, concat("", pieces), `\z`]), name)
}

_is_wild(pattern) if contains(pattern, "*")

_is_wild(pattern) if contains(pattern, "?")

_piece(character) := ".*" if {
	character == "*"
} else := "." if {
	character == "?"
} else := concat("", [`\`, character]) if {
	contains(`\.+()|[]{}^$`, character)
} else := character
