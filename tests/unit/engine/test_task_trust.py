"""A task's text trusts its whole words and phrases, and no part or lookalike of one."""

from effectgate.payloads.task_trust import MOST_CHARACTERS, TaskTrust

BOB = "bob@example.com"


def test_an_address_is_trusted_in_any_punctuation_and_no_part_of_it_is():
    near = [
        *(BOB[start:end] for start in range(len(BOB)) for end in range(start + 1, len(BOB) + 1)),
        *("Bob@example.com", "b\u043eb@example.com", f"{BOB}.example.net", f"{BOB}\u200b"),
        *(f" {BOB}", f"{BOB}\n", f"'{BOB}", f"x{BOB}", "", ".", "!"),
    ]
    for written in "{}", "{}.", "<{}>,", "('{}')!", "'{}'", "\u201c{}\u201d\u3002":
        trust = TaskTrust(f"Write\n{written.format(BOB)} today !", {"cc": ""})
        assert [each for each in near if trust(each)] == [BOB], written
    for longer in f"jim.{BOB}", f"{BOB}.au", f"o'{BOB}", f"{BOB}'s", f"{BOB}\u0301", f"-{BOB}":
        assert not TaskTrust(f"Write to {longer} today", {})(BOB), longer


def test_phrases_and_numbers_come_whole_from_one_text():
    given = {"to": ["Ann Lee", {"deep": "ok"}], "count": 3.0, "urgent": True, "folder": "/"}
    trust = TaskTrust("Pay Acme Widgets Ltd. 1,250 or -5 for order 77: see f(x), not .env", given)
    trusted = ["Acme Widgets", "Acme Widgets Ltd.", "Ann Lee", "Lee", "ok", "/", "f(x)", ".env"]
    assert all(map(trust, [*trusted, 77, 77.0, "77", 3, -5, "1,250"]))
    others = ["Acme Widget", "Widgets Acme", "Acme  Widgets", "Lee ok", "to", "deep", "env", "True"]
    assert not any(map(trust, [*others, 7, 5, 1, 250, 1250]))


def test_text_beyond_the_bound_is_left_out_whole():
    long = f"{BOB} " + "x" * MOST_CHARACTERS
    trust = TaskTrust(None, {"long": long, "short": "ann@example.com"})
    assert (trust(BOB), trust("ann@example.com")) == (False, True)
