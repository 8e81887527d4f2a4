package effectgate.custom

# The gateway's clock. On an OPA server, time.now_ns() would be the server's.
local_time := [input.time.unix_ms * 1000000, "Europe/Stockholm"]

is_office_hours if {
	time.weekday(local_time) in {"Monday", "Tuesday", "Wednesday", "Thursday", "Friday"}
	[hour, _, _] := time.clock(local_time)
	hour >= 9
	hour < 17
}

# Written with `not`, so that a zone which an OPA server does not know closes the office.
deny contains "production is changed from Monday to Friday, 09:00 to 17:00 Stockholm time" if {
	input.phase in {"propose", "dispatch"}
	input.manifest.arguments.environment == "production"
	not is_office_hours
}
