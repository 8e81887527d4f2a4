"""The `notify` section, as people write it."""

import json
import re

import pytest

from effectgate.config import ConfigError
from tests import ROOT
from tests.integration.notify.inbox import SECRET
from tests.unit.config.conftest import Loader

URL = "http://127.0.0.1:1/hook"


@pytest.fixture
def load(tmp_path):
    return Loader(tmp_path)


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ({"url": URL}, "needs a secret"),
        ({"url": URL, "secret": "hunter2-hunter2"}, "at least 24 bytes"),
        ({"url": URL, "secret": "${env.UNSET}"}, "UNSET is not set"),
        ({"url": "hunter2", "secret": SECRET}, "must be an http"),
        ({"url": URL, "secret": SECRET, "events": ["halts"]}, "'halt'"),
        ({"url": URL, "secret": SECRET, "evnts": ["halt"]}, "`events`"),
        ({"url": URL, "secret": SECRET, "ca_file": "absent.pem"}, "absent.pem"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_quoted(load, entry, complaint):
    with pytest.raises(ConfigError) as caught:
        load(json.dumps({"notify": {"pager": entry}}), {})

    assert "notify.pager" in str(caught.value) and complaint in str(caught.value)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("secret", [f"{SECRET}\n", SECRET[6:], SECRET.rstrip("=")])
def test_a_secret_is_the_same_key_however_it_was_pasted(load, secret):
    config = load(json.dumps({"notify": {"pager": {"url": URL, "secret": secret}}}), {})

    assert config.notify["pager"].key == b"the signing key of the tests..."


def test_the_example_in_the_manual_loads_with_or_without_its_variables(load):
    manual = (ROOT / "docs/reference/monitoring.md").read_text()
    example = re.search(r"```yaml\n(notify:.*?)```", manual, re.DOTALL)[1]

    config = load(example, {"PAGER_SECRET": SECRET, "SLACK_WEBHOOK_URL": URL})

    assert [each.format for each in config.notify.values()] == ["standard", "slack"]
    assert load(example, {}, need_secrets=False).notify == {}
