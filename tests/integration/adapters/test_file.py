import hashlib
import os

import pytest

from effectgate_adapters import InvalidTarget, Outcome

pytestmark = pytest.mark.anyio


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root" / "data").mkdir(parents=True)
    (tmp_path / "root" / "data" / "note").write_text("inside")
    (tmp_path / "root-other").mkdir()
    (tmp_path / "root-other" / "note").write_text("outside")
    return tmp_path / "root"


async def test_a_file_is_measured_and_read(target, root):
    reply = await target("file", root="root").send(path="data/note")
    digest = hashlib.sha256(b"inside").hexdigest()
    assert reply.response == {"exists": True, "size": 6, "sha256": digest, "text": "inside"}


@pytest.mark.parametrize("path", ["absent", "absent/note", "data/note/deeper"])
async def test_a_missing_file_is_an_answer(target, root, path):
    reply = await target("file", root="root").send(path=path)
    assert reply.outcome is Outcome.APPLIED
    assert reply.response == {"exists": False, "size": None, "sha256": None, "text": None}


async def test_a_file_over_the_limit_has_its_digest_and_no_text(target, root):
    content = b"x" * 3_000_000
    (root / "large").write_bytes(content)
    reply = await target("file", root="root").send(path="large")
    assert reply.response["sha256"] == hashlib.sha256(content).hexdigest()
    assert (reply.response["size"], reply.response["text"]) == (len(content), None)


async def test_links_that_stay_under_the_root_are_followed(target, root, tmp_path):
    (tmp_path / "current").symlink_to("root")
    (root / "live").symlink_to("data")
    (root / "note").symlink_to(root / "live" / "note")
    assert (await target("file", root="current").send(path="note")).response["text"] == "inside"


@pytest.mark.parametrize("path", ["file", "folder/note", "folder/absent", "loop", "loop/note"])
async def test_a_link_out_of_the_root_or_in_a_circle_gives_no_answer(target, root, path):
    (root / "file").symlink_to("../root-other/note")
    (root / "folder").symlink_to(root.parent / "root-other")
    (root / "loop").symlink_to("loop")
    reply = await target("file", root="root").send(path=path)
    assert (reply.response, reply.record) == (None, None)


async def test_a_link_planted_after_the_check_is_not_followed(target, root, monkeypatch):
    realpath = os.path.realpath

    def then_swap(path, **options):
        resolved = realpath(path, **options)
        if resolved.endswith("data/note"):
            (root / "data").rename(root / "old")
            (root / "data").symlink_to("../root-other")
        return resolved

    monkeypatch.setattr(os.path, "realpath", then_swap)
    assert (await target("file", root="root").send(path="data/note")).response is None


@pytest.mark.parametrize("path", ["pipe", "data"])
async def test_what_is_not_a_regular_file_exists_and_is_not_read(target, root, path):
    os.mkfifo(root / "pipe")
    reply = await target("file", root="root").send(path=path)
    assert reply.response == {"exists": True, "size": None, "sha256": None, "text": None}


async def test_a_missing_root_is_refused_when_the_target_opens(target):
    with pytest.raises(InvalidTarget, match="absent is not a folder"):
        target("file", root="absent")
