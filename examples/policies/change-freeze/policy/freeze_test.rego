package effectgate.custom_test

import data.effectgate.custom

test_a_freeze_of_one_day_holds if {
	question := {
		"phase": "propose",
		"manifest": {"arguments": {"environment": "production"}},
		"time": {"date": "2030-05-01"},
	}
	periods := [{"first": "2030-05-01", "last": "2030-05-01", "why": "audit"}]
	messages := custom.deny with input as question with data.freeze.periods as periods
	messages == {"production is frozen through 2030-05-01: audit"}
}

# A period with a missing or misspelt field would otherwise freeze nothing.
test_every_period_is_complete if {
	every period in data.freeze.periods {
		regex.match(`^\d{4}-\d\d-\d\d$`, period.first)
		regex.match(`^\d{4}-\d\d-\d\d$`, period.last)
		period.first <= period.last
		is_string(period.why)
	}
}
