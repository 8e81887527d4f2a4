"""Which gateways a relay will join, and where it looks for them."""

import os
import tempfile
from contextlib import closing
from dataclasses import replace
from threading import Thread

import pytest

from effectgate.config import load_config
from effectgate.serving.attaching import NoGateway, attach
from effectgate.serving.meeting_place import Greeting, MeetingPlace, NoMeetingPlace, digests


def joins(config_file, line):
    """Whether a relay stays with a gateway that greets it with this line."""
    with closing(MeetingPlace(config_file)) as place:
        entrance = place.add()

        def greet():
            with entrance.clients.accept()[0] as connection:
                connection.sendall(line)
                connection.recv(1)

        greeting = Thread(target=greet)
        with entrance.clients, entrance.http:
            greeting.start()
            try:
                attach(config_file, may_start=False).leave()
            except NoGateway:
                return False
            finally:
                greeting.join()
            return True


def test_a_relay_joins_a_gateway_only_if_its_own_would_act_alike(tmp_path, monkeypatch, capfd):
    def greeting(environment, **changes):
        with monkeypatch.context() as patch:
            for name in "KEY", "OPTIONAL":
                patch.delenv(name, raising=False)
            for name, value in environment.items():
                patch.setenv(name, value)
            variables = digests(["KEY", "OPTIONAL", "PATH"], "salt")
        usual = Greeting("0.0.1", 1, "http://127.0.0.1:1", True, False, "salt", variables)
        return replace(usual, **changes).encode()

    monkeypatch.setenv("KEY", "mine")
    config_file, same = tmp_path / "effectgate.yaml", {"KEY": "mine"}
    for line, expected in [
        (greeting(same), True),
        (greeting({**same, "PATH": "/another"}), True),
        (greeting(same).replace(b"{", b'{"from_a_later_release": 1, ', 1), True),
        (greeting({**same, "OPTIONAL": "production"}, in_background=False), True),
        (greeting({**same, "OPTIONAL": "production"}), False),
        (greeting({"KEY": "theirs"}), False),
        (greeting({"KEY": "theirs"}, in_background=False), False),
        (greeting({}), False),
        (greeting(same, is_outdated=True), False),
        (b"not a greeting\n", False),
    ]:
        assert joins(config_file, line) == expected, line
    assert "it is version 0.0.1" in capfd.readouterr().err


def test_only_variables_from_the_environment_are_compared(tmp_path):
    (tmp_path / "variables.yaml").write_text("FILED: from-the-file")
    (tmp_path / "effectgate.yaml").write_text("""
        version: 1
        deployment: test
        variables_file: variables.yaml
        principals: [{subject: a, tenant: t, roles: [agent], token_env: TOKEN}]
        targets:
          t: {http: {url: "${env.URL:-http://127.0.0.1:1}", headers: {Key: "${env.FILED}"}}}
    """)
    config = load_config(tmp_path / "effectgate.yaml", {"TOKEN": "t" * 40, "UNUSED": "x"})
    assert config.variables == {"TOKEN", "URL"}


def test_a_folder_that_others_can_write_to_is_never_used(tmp_path, state_home, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    config_file, fallback = tmp_path / "effectgate.yaml", tmp_path / f"effectgate-{os.geteuid()}"
    for expected in state_home / "effectgate/gateways", fallback:
        with closing(MeetingPlace(config_file)) as place:
            assert place.folder.parent == expected
        expected.chmod(0o777)
    with pytest.raises(NoMeetingPlace, match="not private"):
        MeetingPlace(config_file)
