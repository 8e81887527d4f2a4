"""Lists the functions that OPA compiles into a WebAssembly module for its rules to call."""


def _named(prefix: str, operands: int, *builtins: str) -> dict[str, tuple[str, int]]:
    """Lists the functions whose name is the built-in's own after a prefix, with `_` for a dot."""
    return {prefix + builtin.replace(".", "_"): (builtin, operands) for builtin in builtins}


COMPILED = {
    **_named("builtin_", 1, "object.keys", "object.union_n"),
    **_named("builtin_", 2, "graph.reachable", "json.filter", "json.remove"),
    **_named("builtin_", 2, "object.filter", "object.remove", "object.union"),
    **_named("builtin_", 3, "object.get"),
    **_named("opa_", 1, "array.flatten", "array.reverse", "bits.negate", "strings.reverse"),
    **_named("opa_", 1, "base64.decode", "base64.encode", "base64.is_valid", "regex.is_valid"),
    **_named("opa_", 1, "json.is_valid", "json.marshal", "json.unmarshal", "to_number"),
    **_named("opa_", 2, "array.concat", "bits.and", "bits.or", "bits.xor"),
    **_named("opa_", 2, "numbers.range", "regex.match", "strings.replace_n"),
    **_named("opa_", 3, "array.slice", "glob.match"),
    **_named("opa_agg_", 1, "count", "max", "min", "product", "sort", "sum"),
    **_named("opa_arith_", 1, "abs", "ceil", "floor", "round"),
    **_named("opa_arith_", 2, "minus", "plus", "rem"),
    **_named("opa_cmp_", 2, "gt", "gte", "lt", "lte", "neq"),
    **_named("opa_strings_", 1, "lower", "trim_space", "upper"),
    **_named("opa_strings_", 2, "concat", "contains", "format_int", "indexof", "split"),
    **_named("opa_strings_", 2, "endswith", "startswith"),
    **_named("opa_strings_", 2, "trim", "trim_left", "trim_prefix", "trim_right", "trim_suffix"),
    **_named("opa_strings_", 3, "replace", "substring"),
    **_named("opa_types_", 1, "is_array", "is_object", "is_set"),
    **_named("opa_types_", 1, "is_boolean", "is_null", "is_number", "is_string"),
    "builtin_member": ("internal.member_2", 2),
    "builtin_member3": ("internal.member_3", 3),
    "opa_arith_divide": ("div", 2),
    "opa_arith_multiply": ("mul", 2),
    "opa_base64_url_decode": ("base64url.decode", 1),
    "opa_base64_url_encode": ("base64url.encode", 1),
    "opa_bits_shiftleft": ("bits.lsh", 2),
    "opa_bits_shiftright": ("bits.rsh", 2),
    "opa_cidr_contains": ("net.cidr_contains", 2),
    "opa_cidr_intersects": ("net.cidr_intersects", 2),
    "opa_cmp_eq": ("equal", 2),
    "opa_regex_find_all_string_submatch": ("regex.find_all_string_submatch_n", 3),
    "opa_set_intersection": ("and", 2),
    "opa_set_union": ("or", 2),
    "opa_sets_intersection": ("intersection", 1),
    "opa_sets_union": ("union", 1),
    "opa_template_string": ("internal.template_string", 1),
    "opa_types_name": ("type_name", 1),
    "opa_value_transitive_closure": ("walk", 1),
}
"""For each function: the built-in that it stands for, and how many operands it takes."""

COMPILED_CORRECTLY = frozenset({
    "and", "array.concat", "array.flatten", "array.reverse", "base64.encode", "base64url.encode",
    "contains", "count", "endswith", "equal", "graph.reachable", "gt", "gte", "internal.member_2",
    "internal.member_3", "intersection", "is_array", "is_boolean", "is_null", "is_number",
    "is_object", "is_set", "is_string", "lt", "lte", "max", "neq", "object.filter", "object.get",
    "object.keys", "object.remove", "object.union", "or", "sort", "split", "startswith",
    "strings.reverse", "trim", "trim_left", "trim_prefix", "trim_right", "trim_space",
    "trim_suffix", "type_name", "union",
})  # fmt: skip
"""The compiled built-ins that give the answers of the `opa` program, and so are left in place."""

LANGUAGE = frozenset({
    "opa_abort", "opa_abort_", "opa_array_append", "opa_array_with_cap", "opa_boolean",
    "opa_mapping_lookup", "opa_memoize_get", "opa_memoize_init", "opa_memoize_insert",
    "opa_memoize_pop", "opa_memoize_push", "opa_null", "opa_number_int", "opa_number_ref",
    "opa_number_size", "opa_object", "opa_object_insert", "opa_runtime_error", "opa_set",
    "opa_set_add", "opa_string_terminated", "opa_value_compare", "opa_value_get", "opa_value_iter",
    "opa_value_length", "opa_value_merge", "opa_value_number_set_int", "opa_value_shallow_copy",
    "opa_value_type",
})  # fmt: skip
"""The functions that implement the Rego language itself, as opposed to a built-in."""
