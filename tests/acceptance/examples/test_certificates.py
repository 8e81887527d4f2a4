"""The certificate example, against two nginx processes."""

import grp
import hashlib
import os
import pwd
import ssl
from contextlib import ExitStack, closing

import pytest
import trustme

from tests.support.ports import Port
from tests.support.processes import Process
from tests.support.programs import program
from tests.support.waiting import eventually

NAME = "shop.example.com"
PROBE_TOKEN = "probe-token-41c7"
ACCOUNT = pwd.getpwuid(os.getuid()).pw_name, grp.getgrgid(os.getgid()).gr_name

NGINX_CONF = """
daemon off;
user %s %s;
pid nginx.pid;
error_log stderr notice;
events {}
http {
    access_log access.log;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
    scgi_temp_path tmp; uwsgi_temp_path tmp;
    server {
        listen 127.0.0.1:%d ssl;
        ssl_certificate current.pem;
        ssl_certificate_key current.pem;
        location = /account {
            if ($http_authorization != "Bearer %s") { return 401; }
            return 200;
        }
    }
}
"""


def fingerprint(pem):
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(pem)).hexdigest()


class Nginx(Process):
    def __init__(self, folder, certificate):
        (folder / "bundles").mkdir(parents=True)
        super().__init__(folder / "error.log")
        self.folder, self._port = folder, Port()
        self.port = self._port.number
        self.first = self.stage(certificate)
        (folder / "current.pem").symlink_to(f"bundles/{self.first}.pem")
        self.require_token(PROBE_TOKEN)

    def start(self):
        self.spawn([program("nginx"), "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"])
        self.wait_for_log("start worker process ")

    def close(self):
        if self.running:
            self.stop()  # a killed master would leave its worker behind
        self._port.close()

    def require_token(self, token):
        (self.folder / "nginx.conf").write_text(NGINX_CONF % (*ACCOUNT, self.port, token))

    def stage(self, certificate, *, links=None, key_of=None):
        """Write a bundle with the first `links` of its chain, and return its fingerprint."""
        chain = [pem.bytes().decode() for pem in certificate.cert_chain_pems[:links]]
        key = (key_of or certificate).private_key_pem.bytes().decode()
        (self.folder / "bundles" / f"{fingerprint(chain[0])}.pem").write_text("".join(chain) + key)
        return fingerprint(chain[0])

    @property
    def served(self):
        return fingerprint(ssl.get_server_certificate(("127.0.0.1", self.port), timeout=30))

    @property
    def reloads(self):
        return self.log.count("(SIGHUP) received")

    @property
    def requests(self):
        return (self.folder / "access.log").read_text().splitlines()


@pytest.fixture
def root():
    return trustme.CA()


@pytest.fixture
def issue(root):
    """Makes a certificate that is trusted only when it is served with its intermediate."""
    intermediate = root.create_child_ca()
    return lambda: intermediate.issue_cert(NAME)


@pytest.fixture
def instances(tmp_path, issue):
    with ExitStack() as stack:
        both = [stack.enter_context(closing(Nginx(tmp_path / name, issue()))) for name in "ab"]
        for each in both:
            each.start()
        yield both


@pytest.fixture
def gateway(example, instances, root):
    env = {"PROBE_TOKEN": PROBE_TOKEN}
    for name, instance in zip("AB", instances, strict=True):
        env |= {f"{name}_FOLDER": str(instance.folder), f"{name}_PORT": str(instance.port)}
    gateway = example(
        "certificates", env=env, files={"ca.pem": root.cert_pem.bytes().decode()}, start=False
    )
    gateway.env["PATH"] += os.pathsep + str(program("nginx").parent)
    return gateway.start()


def rotate(gateway, instance, sha256, **options):
    arguments = {"instance": instance, "sha256": sha256}
    return gateway.agent.propose("rotate_certificate", arguments, **options)


def test_only_the_chosen_instance_is_changed_and_probed(gateway, instances, issue):
    a, b = instances
    new = b.stage(issue())

    assert rotate(gateway, "c", new).status_code == 422
    unstaged = rotate(gateway, "a", new).json()
    assert (unstaged["terminal"], unstaged["attempts"]) == (True, [])

    assert rotate(gateway, "b", new).json()["state"] == "outcome_verified"
    assert (b.served, b.reloads) == (new, 1)
    assert '"GET /account HTTP/1.1" 200' in b.requests[-1]
    assert (a.served, a.reloads, a.requests) == (a.first, 0, [])


def test_an_incomplete_chain_holds_back_the_next_instance_until_undone(gateway, instances, issue):
    a, b = instances
    broken = rotate(gateway, "a", a.stage(issue(), links=1)).json()
    assert broken["state"] == "validation_failed"
    eventually(lambda: a.served != a.first, "the old worker to stop answering")

    sound = b.stage(issue())
    waiting = rotate(gateway, "b", sound, wait=0)
    gateway.operator.wait_for_state(
        gateway.operator.act(broken, "compensate", wait=0), "outcome_verified"
    )
    assert a.served == a.first
    done = gateway.agent.wait_for_state(waiting, "outcome_verified")
    assert done["attempts"][0]["started_at"] >= gateway.agent.get(broken)["settled_at"]
    assert b.served == sound


def test_a_refused_reload_and_a_broken_login_are_not_verified(gateway, instances, issue):
    a, _ = instances
    wrong_key = rotate(gateway, "a", a.stage(issue(), key_of=issue())).json()
    assert wrong_key["state"] == "blocked"
    assert (a.served, a.reloads) == (a.first, 0)
    assert gateway.operator.act(wrong_key, "compensate").json()["state"] == "outcome_verified"
    assert (a.folder / "current.pem").resolve().stem == a.first

    a.require_token("another-token")  # an unrelated edit, which the reload brings into force
    new = a.stage(issue())
    assert rotate(gateway, "a", new).json()["state"] == "validation_failed"
    eventually(lambda: a.served == new, "the new certificate")
