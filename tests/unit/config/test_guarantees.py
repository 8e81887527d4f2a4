"""What `check` claims of a tool is no more than its configuration gives."""

import pytest

from effectgate.config.checks.guarantees import guarantees
from tests.unit.config.conftest import ENV, LOOK, PROBE, REFUNDS, with_tool

LOOKUP = {"call": LOOK, "applied_when": "response.status == 200"}
ABSENCE = {**LOOKUP, "absent_when": "response.status == 404", "absent_after": "5m"}


@pytest.mark.parametrize(
    ("keys", "resend", "said"),
    [
        ({}, "never", "never sent again; handed to an operator"),
        ({"resend": "always"}, "always", "declares that harmless"),
        ({"resend": {"within": "1h"}}, "within", "under the same key for 1h"),
        ({"reconcile": LOOKUP}, "never", "looked up; if not found, never sent again"),
        ({"reconcile": ABSENCE}, "once_absent", "absent for 5m"),
    ],
)
def test_the_fate_of_a_lost_reply_is_told(load, keys, resend, said):
    (tool,) = guarantees(load(with_tool(**keys)))
    (step,) = tool.steps

    assert (step.resend, step.lookup, tool.verifiable) == (resend, "reconcile" in keys, False)
    assert said in step.after_lost_reply


@pytest.mark.parametrize(
    ("reader", "separate"),
    [
        ({"headers": {"Authorization": "Bearer writer-key-ro"}}, True),
        ({"token_file": "effectgate.yaml"}, True),
        ({"url": "http://me:reader-key@127.0.0.1:1"}, True),
        ({"headers": {"Authorization": "Bearer writer-key", "Accept": "text/plain"}}, False),
        ({"headers": {"X-Api-Key": "writer-key"}}, False),
        ({"headers": {"Accept": "text/plain"}}, False),
    ],
)
def test_a_credential_is_separate_only_if_it_differs(load, reader, separate):
    url = "http://127.0.0.1:1"
    writer = {"url": url, "headers": {"Authorization": "Bearer writer-key"}}
    targets = {"api": {"http": writer}, "other": {"http": {"url": url, **reader}}}

    (tool,) = guarantees(load(with_tool({"targets": targets}, validation={"probes": [PROBE]})))

    assert (tool.verifiable, tool.separate_credential) == (True, separate)


def test_two_variables_are_separate_credentials_only_once_their_values_are_seen(load):
    def separate(env, **options):
        return guarantees(load(REFUNDS, env, **options))[0].separate_credential

    assert separate(ENV) is True
    assert separate({**ENV, "PAYMENTS_READ_KEY": ENV["PAYMENTS_KEY"]}) is False
    assert separate({}, need_secrets=False) is None
    assert separate({"PAYMENTS_URL": ENV["PAYMENTS_URL"]}, need_secrets=False) is None
