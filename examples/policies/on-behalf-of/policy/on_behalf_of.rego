package effectgate.custom

deny contains "the token was not issued for this customer" if {
	input.phase in {"propose", "dispatch"}
	input.manifest.tool == "refund"
	not _acts_for_customer
}

# Stated as what must be true, then negated: `!=` would let a token with no such claim through.
_acts_for_customer if {
	input.principal.issuer == "https://login.example.com"
	input.principal.claims.on_behalf_of == input.manifest.arguments.customer
}
