"""Seeded operands for every supported built-in: ordinary ones, awkward ones and wrong types.

A generator takes a `Random` and gives a value as the `values` module of the built-ins has them.
"""

# ruff: noqa: RUF001, SIM905

import base64
import json
from datetime import UTC, datetime, timedelta
from urllib.parse import quote_plus
from zoneinfo import ZoneInfo

from effectgate_policies.engines.builtins.time_layouts import format_time
from effectgate_policies.engines.builtins.values import Number, Object, plain


def one_of(*choices):
    """A choice is a value, or a generator."""

    def choose(random):
        choice = random.choice(choices)
        return choice(random) if callable(choice) else choice

    return choose


def joined(piece, most=5, least=0):
    return lambda random: "".join(piece(random) for _ in range(random.randint(least, most)))


def row(*parts):
    return lambda random: tuple(one_of(part)(random) for part in parts)


def spelt(*parts):
    return lambda random: "".join(row(*parts)(random))


def array(item, most=4):
    return lambda random: tuple(item(random) for _ in range(random.randint(0, most)))


def set_of(item, most=4):
    return lambda random: frozenset(array(item, most)(random))


def object_of(key, item, most=4):
    return lambda random: Object(array(row(key, item), most)(random))


def collection(item, most=4):
    return one_of(array(item, most), set_of(item, most))


def numbers(text):
    return one_of(*map(Number, text.split()))


def between(low, high):
    return lambda random: Number(str(random.randint(low, high)))


def mangled(generator, alphabet):
    """Now and then, with one character dropped, added or changed."""

    def mangle(random):
        text = generator(random)
        if random.random() < 0.7:
            return text
        at = random.randint(0, len(text))
        return text[:at] + random.choice(["", *alphabet]) + text[at + random.randint(0, 1) :]

    return mangle


def decimal(random):
    digits = random.randrange(10 ** random.choice([1, 2, 4, 9, 16]))
    return Number(f"{random.choice(['', '', '-'])}{digits / 100:.2f}".rstrip("0").rstrip("."))


def any_character(random):
    code = random.randrange(random.choice([0x250, 0x2200, 0xD800, 0x1FB00]))
    return "?" if 0xD800 <= code < 0xE000 else chr(code)


small = between(-3, 8)
# OPA 1.17.0 drops the zeros of `10.0` as it compares, so no number here is written that way.
# `test_parity.py` shows that a policy's input and data never are.
edge = numbers(
    "0 -0 1.0 2.0 0.5 -0.5 1.5 2.5 -2.5 0.1 0.2 19.99 1.50 1e3 1E2 1e-7 1e21 -1.5e33 5e-324 "
    "1.7976931348623157e308 2147483647 2147483648 -2147483649 4294967296 9007199254740991 "
    "9007199254740993 9223372036854775807 9223372036854775808 -9223372036854775808 "
    "18446744073709551617 123456789012345678901234567891 0.30000000000000004 1234567.5"
)
number = one_of(small, small, edge, edge, decimal, decimal, between(-(10**12), 10**12))
whole = one_of(small, small, edge, between(-(2**40), 2**40), between(0, 300))
index = one_of(small, small, small, between(0, 3), between(0, 3), edge)

letter = one_of(*"aaabbbAB./ -_1")
odd = one_of(*"éÉßİıǅΣςſKᾳ日😀\u0301\n\r\t\0\x1c\x7f\x85\xa0\u2028\u200b\ufeff\ufffd\"\\<&%'")
text = one_of(joined(letter, 6), joined(one_of(letter, odd), 6), joined(one_of(*"abé"), 6))
short = one_of(joined(letter, 2), joined(one_of(letter, odd), 1), joined(one_of(*"abé"), 2))
prose = one_of(text, joined(any_character, 12))
key = one_of(*"abc", "", "é", "0", "a/b", "a\0")
scalar = one_of(None, True, False, small, number, key, text)


def value(random, depth=2):
    def inner(random):
        return value(random, depth - 1)

    if depth == 0:
        return scalar(random)
    keys = one_of(*[key] * 9, inner)
    return one_of(scalar, scalar, array(inner), set_of(inner), object_of(keys, inner))(random)


def document(random, depth=3):
    def inner(random):
        return document(random, depth - 1)

    if depth == 0:
        return scalar(random)
    return one_of(scalar, array(inner, 3), object_of(key, inner), object_of(key, inner))(random)


record = object_of(one_of(*[key] * 9, small), one_of(document, document, value))
alike = one_of(small, key, array(small, 2), set_of(small, 2), object_of(key, small, 2), number)
path = array(one_of(key, key, key, between(0, 2), edge), 3)
pointer = one_of(path, joined(one_of("a", "b", "/a", "/b", "/0", "/1", "/", "a~1b"), 3))
container = one_of(collection(alike, 8), object_of(key, alike))
keys = one_of(collection(key), object_of(key, small))

atom = one_of(
    *"aabbé.",
    *r"\d \w \s \b \B \pL \p{Lu} \PL \p{Greek} [ab] [^a] [[:alpha:]] [a-é] ^".split(),
    *r"$ \A \z \. \n".split(),
    *r"(a) (a|ab) (b*) (|a) (?P<x>a) (?<y>.) (?:ab) (a)|(b) \x{e9} \Qa.\E k σ".split(),
    *r"\x00".split(),
)
regex = mangled(
    spelt(
        one_of("", "", "", "", "(?i)", "(?s)", "(?m)", "(?U)"),
        joined(spelt(atom, one_of("", "", "", "*", "+", "?", "*?", "{2}", "{0,1}", "|")), 3),
    ),
    [*"()[]{}*\\\0-", r"\C", r"\1", "(?=", "{1001}", r"\Z", r"\p{Letter}"],
)
substitute = joined(one_of(*"x$é", "$1", "${1}", "$x", "${y}", "$0", "$$", "$2a", "$01", "${"), 3)
regex_template = mangled(joined(one_of("a", ".", "é", "{[ab]+}", "{.*}", "{a{2}}"), 3), "{}(")


def template_case(random):
    """OPA remembers a compiled template by its text alone, so the text names its delimiters."""
    opening, closing = random.choice(["{}", "{}", "<>", "é}"])
    mark = f"t{ord(opening)}:"
    written = regex_template(random).replace("{", opening).replace("}", closing)
    return mark + written, mark + joined(one_of(*"aab.é\n"), 3)(random), opening, closing


simple_atom = one_of(*"aabbé.", "[ab]", "[b-z]", "[0-9c]", r"\.")
simple_regex = mangled(joined(spelt(simple_atom, one_of("", "", "", "*", "+")), 4), "*.a-")
action = one_of("{{.a}}", "{{ .b }}", "{{.a.b}}", "{{.c.a.b}}", "{{.z}}")
field_template = mangled(joined(one_of(action, action, short, "<no value>"), 3), "{}. a")
variables = object_of(one_of(*"aabc"), one_of(document, scalar, object_of(one_of(*"ab"), value)))

glob_piece = one_of(
    *"aab./é",
    *r"* * * ** ** ? [ab] [!a] [a-c] [!a-c] {a,b} {ab,b} {a.b,é,b} \* ab .a".split(),
)
glob = one_of(
    joined(glob_piece, 5), joined(glob_piece, 3), mangled(joined(glob_piece), "[]{},!-\\*")
)
delimiters = one_of((), (), None, ("/",), ("/",), (".", "/"), ("é",), ("ab",))


def glob_case(random):
    """A text that is made from the pattern, so that about half of them match."""
    pattern = glob(random)
    if random.random() < 0.3:
        return pattern, delimiters(random), joined(one_of(*"aab./"), 4)(random)
    filler = joined(one_of(*"aaabb./\né"), 3)
    pieces = [filler(random) if each == "*" else each for each in pattern.replace("?", "a")]
    near = "".join(pieces)
    for written in ["[ab]", "[!a]", "[a-c]", "[!a-c]", "{a,b}", "{ab,b}", "{a.b,é,b}"]:
        near = near.replace(written, random.choice(["a", "b", "b", "b", "ab", "é"]))
    subject = one_of(mangled(one_of(near), "ab./\n"), mangled(one_of(near), "é"), filler, text)
    return pattern, delimiters(random), subject(random)


ipv4 = spelt(
    one_of("10.0.", "10.0.", "192.168.", "172.16.", "0.0."),
    one_of(*"01"),
    ".",
    one_of("0", "1", "128", "255"),
)
ipv6 = one_of(
    "::",
    "::1",
    "2001:db8::",
    "2001:DB8::1",
    "fe80::1%eth0",
    "::ffff:a00:1",
    "1:0:0:2:0:0:0:8",
    "::10.0.0.1",
)
address = mangled(one_of(ipv4, ipv4, ipv6, spelt("::ffff:", ipv4)), "0:. 9é")
cidr4 = spelt(ipv4, "/", one_of("0", "8", "08", "16", "23", "24", "25", "30", "31", "32", "33"))
cidr6 = spelt(
    one_of(ipv6, spelt("::ffff:", ipv4)),
    "/",
    one_of("0", "32", "80", "95", "96", "104", "120", "127", "128"),
)
cidr = one_of(cidr4, cidr4, cidr6, mangled(one_of(cidr4, cidr6), "0:./ +"))
narrow = spelt(one_of(ipv4, ipv4, ipv6, spelt("::ffff:", ipv4)), "/", one_of("126", "128", "129"))
narrow = one_of(narrow, spelt(ipv4, "/", one_of("28", "30", "32")), ipv4)


def several(item):
    tagged = one_of(item, item, item, row(item, key))
    return one_of(item, collection(tagged, 3), object_of(key, tagged, 3))


part = one_of("0", "1", "1", "2", "10")
label = one_of("alpha", "beta", "1", "2", "10", "rc-1", "A", "1a")
version = mangled(
    spelt(
        one_of("", "", "", "v"),
        one_of("1", "1", part),
        ".",
        one_of("0", "0", part),
        ".",
        part,
        one_of("", "", spelt("-", label), spelt("-", label, ".", label)),
        one_of("", "", "+b.01"),
    ),
    "0.-+ vé\n",
)

directive = spelt(
    "%",
    one_of(*[""] * 12, "-", "+", "0", " ", "#", "-0", "+0"),
    one_of("", "", "", "3", "8"),
    one_of("", "", "", "", ".2", ".0", "."),
    one_of(*"vvvvvsssdddffqxXegGbotc%é", "[1]v", ""),
)
template = joined(one_of(directive, directive, "a ", "é"), 3)

zone = one_of(
    *"UTC Europe/Stockholm America/New_York Asia/Kolkata Australia/Lord_Howe".split(),
    *"Asia/Tokyo".split(),
    *"Europe/Stockholm America/New_York America/Sao_Paulo Pacific/Apia".split(),
    *"Europe/London".split(),
    *("", "Etc/GMT+5", "Europe/Stockholm", "America/New_York", "Local", "Nowhere/Land"),
)


def instant(random):
    """Often within hours of a change of the clocks, or of a month's end."""
    days = ["2024-03-10", "2024-03-31", "2024-10-27", "2024-11-03", "2024-02-29", "2023-12-31"]
    seconds = int(datetime.fromisoformat(random.choice(days) + "T00:00Z").timestamp())
    seconds += random.randint(-30, 30) * 1800
    if random.random() < 0.4:
        seconds = random.randint(0, 2**32)
    return Number(str(seconds * 10**9 + random.choice([0, 0, 1, 5 * 10**8, 123456789])))


moment = one_of(instant, number, row(instant), *[row(instant, zone)] * 5)
layout = one_of(
    *"RFC3339 RFC3339Nano RFC822 RFC822Z RFC850 RFC1123 RFC1123Z ANSIC".split(),
    *"UnixDate RubyDate".split(),
    *("2006-01-02", "2006-01-02 15:04:05", "1/2/06 3:04PM", "January 2, 2006", "20060102150405"),
    *[
        spelt(
            "2006",
            joined(
                one_of(
                    *"-: T/_x.",
                    *"Jan January Mon Monday MST 01 02 _2 002 __2 1 2 3 03 4 04 5 05 15 06".split(),
                    *"PM pm Z07:00 Z0700 -07 -07:00 -07:00:00 .000 .999 ,000000 Janet".split(),
                ),
                6,
            ),
        )
    ]
    * 10,
)


def written_time(random, form):
    place = ZoneInfo(random.choice(["UTC", "UTC", "Europe/London", "America/St_Johns"]))
    at = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=random.randint(-(2**31), 10**10))
    written = format_time(at.astimezone(place), random.choice([0, 12 * 10**7, 123456789]), form)
    return mangled(one_of(written), [*"0369 ,.Zzt+", ".5"])(random)


def parse_case(random):
    form = layout(random)
    return form, written_time(random, form)


span = spelt(
    one_of(
        "1", "0", "90", "1.5", ".25", "2.", "0.1", "1.000000001", "2562047", "9223372036854775807"
    ),
    one_of("ns", "us", "µs", "ms", "s", "s", "m", "h", "h", "d", "w", "y"),
)
duration = mangled(spelt(one_of("", "", "-", "+"), joined(span, 2, 1)), " .-0x")


def encoded(encode, alphabet):
    return mangled(lambda random: encode(text(random).encode()), alphabet)


def json_text(random):
    written = json.dumps(plain(document(random)), ensure_ascii=random.random() < 0.5)
    return written.replace(".0", "")


in_base64 = encoded(lambda content: base64.b64encode(content).decode(), "=\n -_A")
in_base64url = encoded(lambda content: base64.urlsafe_b64encode(content).decode(), "=\n+A")
in_query = encoded(quote_plus, "%+ é;")
in_json = one_of(
    *[mangled(json_text, ' ,"\\\n0e-')] * 8,
    one_of("NaN", "-Infinity", '"\\ud83c"', '{"a":1,"a":2}', "\ufeff1", "1 2", "01", "1e999", ""),
)
numeral = one_of(
    mangled(lambda random: number(random).text, " ,é"),
    one_of("", "NaN", "inf", "-Infinity", "0x10", "1e999", "१", "1e", "--1", ".", "0x1p2"),
    lambda random: number(random).text,
    scalar,
)


def each(names, *operands):
    return dict.fromkeys(names.split(), row(*operands))


def pair_of_alike(random):
    first = value(random)
    return one_of(
        row(first, first),
        row(first, value),
        row(alike, alike),
        row(number, number),
        row(text, text),
    )(random)


OPERANDS = {
    **dict.fromkeys(["equal", "neq", "gt", "gte", "lt", "lte"], pair_of_alike),
    **each("plus mul div", number, number),
    "minus": one_of(row(number, number), row(number, number), row(set_of(alike), set_of(alike))),
    **each("rem bits.and bits.or bits.xor", whole, whole),
    **each("bits.lsh bits.rsh", whole, one_of(small, between(0, 70))),
    **each("bits.negate", whole),
    **each("abs round ceil floor", number),
    **each("sum product", collection(number)),
    **each("to_number", numeral),
    **each("format_int", number, numbers("2 8 10 10 16 3 2.0")),
    **each("numbers.range", index, index),
    **each("numbers.range_step", index, index, index),
    **each("count", one_of(container, prose)),
    **each("max min sort", one_of(collection(value), collection(number, 8), collection(text, 8))),
    **each("is_number is_string is_boolean is_array is_set is_object is_null type_name", value),
    **each("internal.member_2", alike, container),
    **each("internal.member_3", one_of(key, index), alike, container),
    **each("and or", set_of(alike, 8), set_of(alike, 8)),
    **each("union intersection", set_of(set_of(small, 8))),
    **each("array.concat", array(value), array(value)),
    **each("array.flatten array.reverse", array(value)),
    **each("array.slice", array(small, 6), index, index),
    **each("object.get", record, one_of(key, path, path, small), scalar),
    **each("object.keys", record),
    **each("object.filter object.remove", record, keys),
    **each("object.union", record, record),
    **each("object.union_n", array(record)),
    **each("json.filter json.remove", object_of(key, document), collection(pointer, 3)),
    **each("graph.reachable", object_of(key, one_of(collection(key), None)), collection(key)),
    **each("walk json.marshal", one_of(value, document)),
    **each("concat", short, collection(text)),
    **each("contains startswith endswith indexof indexof_n split strings.count", text, short),
    **each("trim trim_left trim_right trim_prefix trim_suffix", text, short),
    **each("lower upper trim_space strings.reverse glob.quote_meta", one_of(prose, glob)),
    **each("replace", text, short, short),
    **each("substring", text, index, index),
    **each("strings.replace_n", object_of(one_of(short, letter, letter), short, 3), text),
    **each(
        "strings.any_prefix_match strings.any_suffix_match",
        one_of(text, collection(text)),
        one_of(short, collection(short)),
    ),
    **each("sprintf", template, array(one_of(number, number, prose, value), 3)),
    **each("internal.template_string", value, text),
    **each("regex.is_valid", regex),
    **each("regex.match regex.split", regex, one_of(text, text, prose)),
    **each("regex.find_n regex.find_all_string_submatch_n", regex, text, index),
    **each("regex.replace", text, regex, substitute),
    "regex.template_match": template_case,
    **each("regex.globs_match", simple_regex, simple_regex),
    **each("strings.render_template", field_template, variables),
    "glob.match": glob_case,
    **each("net.cidr_contains", cidr, one_of(address, cidr)),
    **each("net.cidr_intersects", cidr, cidr),
    **each("net.cidr_is_valid", one_of(cidr, cidr, address)),
    **each("net.cidr_expand", narrow),
    **each("net.cidr_merge", collection(one_of(cidr4, cidr4, cidr, address))),
    **each("net.cidr_contains_matches", several(cidr), several(one_of(ipv4, address, cidr))),
    **each("semver.compare", version, version),
    **each("semver.is_valid", version),
    **each("time.now_ns"),
    **each("time.date time.clock time.weekday", moment),
    **each("time.format", one_of(moment, *[row(instant, zone, layout)] * 3)),
    **each("time.add_date", moment, one_of(Number("0"), index), one_of(Number("0"), small), small),
    **each("time.diff", moment, moment),
    **each("time.parse_duration_ns", duration),
    **each("time.parse_rfc3339_ns", lambda random: written_time(random, "RFC3339Nano")),
    "time.parse_ns": parse_case,
    **each("base64.encode base64url.encode base64url.encode_no_pad hex.encode", prose),
    **each("crypto.md5 crypto.sha1 crypto.sha256 urlquery.encode", prose),
    **each("crypto.hmac.md5 crypto.hmac.sha1 crypto.hmac.sha256 crypto.hmac.sha512", prose, text),
    **each("crypto.hmac.equal", short, short),
    **each("base64.decode base64.is_valid", in_base64),
    **each("base64url.decode", in_base64url),
    **each("hex.decode", encoded(bytes.hex, "F g")),
    **each("urlquery.decode", in_query),
    **each("urlquery.decode_object", joined(one_of(in_query, key, "=", "=", "&", "&a="), 6)),
    **each("urlquery.encode_object", object_of(text, one_of(text, text, collection(text), scalar))),
    **each("json.unmarshal json.is_valid", in_json),
}


def operands(name, random):
    """One in eight has a value of any type in place of an operand."""
    chosen = list(OPERANDS[name](random))
    if chosen and random.random() < 1 / 8:
        other = value(random)
        if not (name == "regex.template_match" and isinstance(other, str)):
            chosen[random.randrange(len(chosen))] = other
    return tuple(chosen)
