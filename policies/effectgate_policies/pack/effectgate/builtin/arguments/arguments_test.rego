package effectgate.builtin.arguments_test

import data.effectgate.builtin.arguments

_accepts(checks, value) if {
	constraint := object.union({"path": ["x"]}, checks)
	arguments.satisfied(constraint) with input.manifest.arguments as {"x": value}
}

test_accepts[[checks, value]] if {
	some [checks, value] in [
		[{"min": 0, "max": 10}, 0],
		[{"min": 0, "max": 10}, 10.0],
		[{"one_of": ["eu", 3]}, 3],
		[{"one_of": [false]}, false],
		[{"one_of": [null]}, null],
		[{"prefix": "/srv/"}, "/srv/a..b/...c"],
		[{"prefix": "/srv/"}, "/srv/a%20b"],
		[{"pattern": "a|b"}, "b"],
		[{"each": [], "max": 2}, [1, 2]],
		[{"each": ["n"], "max": 2}, [{"n": 1}]],
		[{"path": ["x", "tier"], "one_of": ["gold"]}, {"tier": "gold"}],
	]
	_accepts(checks, value)
}

test_refuses_a_value_out_of_bounds[[checks, value]] if {
	some [checks, value] in [
		[{"min": 0}, -0.5],
		[{"max": 0}, 1],
		[{"one_of": ["eu"]}, "EU"],
		[{"prefix": "/srv/"}, "/etc/srv/"],
		[{"each": [], "max": 2}, [1, 3]],
		[{"each": ["n"], "max": 2}, [{"n": 1}, {}]],
		[{"each": [], "max": 2}, []],
	]
	not _accepts(checks, value)
}

test_refuses_a_value_of_another_type[[checks, value]] if {
	some [checks, value] in [
		[{"min": 1}, "5"],
		[{"min": 1}, [5]],
		[{"max": 1}, null],
		[{"max": 1}, false],
		[{"one_of": [1]}, true],
		[{"one_of": [1]}, "1"],
		[{"prefix": "1"}, 12],
		[{"pattern": ".*"}, 12],
		[{"each": [], "max": 2}, {"a": 1}],
		[{"path": ["x", "tier"], "one_of": ["gold"]}, "gold"],
	]
	not _accepts(checks, value)
}

test_refuses_a_missing_argument[checks] if {
	some checks in [{"min": 1}, {"max": 1}, {"one_of": [null]}, {"prefix": "a"}, {"pattern": ".*"}]
	not _accepts(object.union(checks, {"path": ["absent"]}), 1)
}

test_a_prefix_cannot_be_climbed_out_of[rest] if {
	some rest in ["..", "../etc", "a/../../etc", `..\etc`, "%2e%2E/etc", ".%2e%2fetc", "..;/etc", "..?a"]
	not _accepts({"prefix": "/srv/"}, concat("", ["/srv/", rest]))
}

test_what_a_lax_decoder_reads_as_two_dots_still_climbs[rest] if {
	some rest in ["..%20/etc", "%20../etc", ".%09./etc", "%252e./etc", "%c0%ae./etc", "%u002e./etc"]
	not _accepts({"prefix": "/srv/"}, concat("", ["/srv/", rest]))
}

test_dots_parted_by_what_a_url_parser_drops_still_climb[rest] if {
	some rest in [".\t./etc", "\n../etc", "%2\re./etc", "..\nb"]
	not _accepts({"prefix": "/srv/"}, concat("", ["/srv/", rest]))
}

test_a_pattern_must_match_the_whole_value[value] if {
	some value in ["ax", "xb", "a\n", "x\na"]
	not _accepts({"pattern": "(?m)a$|b"}, value)
}

test_patterns_that_do_not_compile_are_found if {
	patterns := {"a": "a+", "b": "(?=a)", "c": "a)|(b", "d": `\Qa`}
	constraints := [{"name": name, "pattern": pattern} | some name, pattern in patterns]
	found := arguments.invalid_patterns with input.grants as [{"label": "g", "arguments": constraints}]
	found == ["g, argument b", "g, argument c", "g, argument d"]
}
