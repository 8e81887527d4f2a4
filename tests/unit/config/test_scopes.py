"""`labels` and `vouches` are checked at load, and move no revision."""

import json

import pytest

from effectgate.config import ConfigError, load_config
from effectgate.payloads.scope_facts import scope_facts, vouched_by
from effectgate_journal.model.operation import Moment
from effectgate_journal.model.scopes import EVERY_LABEL, Scope, ScopeKey, with_labels, with_values
from tests.support.configs import base_config, read_tool


@pytest.fixture
def load(tmp_path):
    def with_tool(**keys):
        path = tmp_path / "effectgate.yaml"
        path.write_text(json.dumps(base_config(tools={"get": read_tool(**keys)})))
        return load_config(path, {}, need_secrets=False)

    return with_tool


def test_mistakes_are_refused(load):
    for keys, cause in [
        ({"labels": ["*"]}, "a label has"),
        ({"vouches": "[args.name]"}, "`args` cannot be used here"),
        ({"vouches": "response.bdy"}, "is not known here"),
        ({"vouches": "size(response.body)"}, "must give a list"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            load(**keys)


def test_what_the_policy_is_told(load):
    plain, config = load(), load(labels=["web", "untrusted"], vouches="response.body")
    assert (plain.uses_scopes, config.uses_scopes) == (False, True)
    assert plain.tools["get"].plan.revision == config.tools["get"].plan.revision

    values = vouched_by(config.tools["get"], {"body": ["a", [1, "b"], None, True, {"c": "d"}]})
    assert values == ["a", 1, "b"]
    scope = with_values(Scope(ScopeKey("subject", "acme", "agent")), values)
    scope = with_labels(scope, [EVERY_LABEL], Moment(0), 1000)
    arguments = {"to": ["b", "A", "d"], "flag": True, "count": "1"}
    facts = scope_facts(config, scope, arguments, Moment(1000), whole=False)
    assert (facts["labels"], facts["trusted"]) == (["untrusted", "web"], ["b"])
    facts = scope_facts(config, scope, arguments, Moment(2000), whole=True, in_task="A".__eq__)
    assert (facts["labels"], facts["trusted"]) == ([], ["a", 1, "b", "A"])
