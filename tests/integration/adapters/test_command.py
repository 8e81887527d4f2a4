import asyncio
import json
import os
import signal

import pytest

from effectgate_adapters import InvalidTarget, Outcome
from tests.integration.adapters.targets import PYTHON, supplied

pytestmark = pytest.mark.anyio


@pytest.fixture(params=[False, True], ids=["asyncio", "uvloop"])
def anyio_backend(request):
    return "asyncio", {"use_uvloop": request.param}


def python(script):
    return [*PYTHON, "-c", script]


def with_grandchild(bell, then):
    """Starts a process that ignores SIGTERM and holds the bell open, then does `then`."""
    return python(
        "import os, signal, socket, sys, time\n"
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        f"bell = socket.create_connection(('127.0.0.1', {bell.port}))\n"
        "if not os.fork():\n"
        "    os.close(1); os.close(2); bell.recv(1); open('survived', 'w'); os._exit(0)\n"
        f"{then}"
    )


async def test_a_failure_is_unknown_and_shows_what_was_said(target):
    script = "import sys; print(sys.stdin.read()); sys.stderr.buffer.write(b'\\xff'); sys.exit(3)"
    reply = await target("command").send(argv=python(script), stdin=supplied("x" * 200_000))

    assert (reply.outcome, reply.detail, reply.is_error) == (Outcome.UNKNOWN, "exit 3", True)
    assert reply.response == {"exit_code": 3, "stdout": "x" * 200_000 + "\n", "stderr": "\ufffd"}
    assert reply.record == {"exit_code": 3, "stdout": "x" * 2048, "stderr": "\ufffd"}


async def test_a_program_need_not_read_its_input(target):
    reply = await target("command").send(argv=["true"], stdin="x" * 2**20)
    assert reply.outcome is Outcome.APPLIED


async def test_a_program_gets_only_its_declared_environment_and_path(target):
    reply = await target("command", env={"PORT": 80}).send(argv=["env"])
    assert sorted(reply.response["stdout"].splitlines()) == [
        f"PATH={os.environ['PATH']}",
        "PORT=80",
    ]


async def test_a_program_runs_in_the_targets_folder(target, tmp_path):
    (tmp_path / "a b").mkdir()
    reply = await target("command", cwd="a b").send(argv=["pwd"])
    assert reply.response["stdout"] == f"{tmp_path.resolve()}/a b\n"


async def test_another_user_is_taken_on_or_nothing_runs(target):
    reply = await target("command", cwd="/", user=54321).send(argv=["id"])
    if os.geteuid() == 0:
        assert reply.response["stdout"].split()[:3] == ["uid=54321", "gid=54321", "groups=54321"]
    else:
        assert reply.outcome is Outcome.NOT_SENT


@pytest.mark.parametrize("keys", [{"user": "no-such-user"}, {"cwd": "no-such-folder"}])
async def test_an_unusable_target_is_refused_when_it_opens(target, keys):
    with pytest.raises(InvalidTarget, match="no-such"):
        target("command", **keys)


async def test_the_whole_group_ends_at_the_timeout(target, bell, tmp_path):
    for timeout_s in (0.3, 2, 15):  # On a busy machine the program may not get as far as the bell.
        argv = with_grandchild(bell, "time.sleep(600)")
        reply = await target("command").send(timeout_s, argv=argv)
        if bell.rang.is_set():
            break
    await bell.gone.wait()
    assert reply.outcome is Outcome.UNKNOWN
    assert not (tmp_path / "survived").exists()


@pytest.mark.parametrize("how", ["cancel", "close"])
async def test_the_whole_group_ends_when_stopped(target, bell, tmp_path, how):
    programs = target("command")
    call = asyncio.create_task(programs.send(argv=with_grandchild(bell, "time.sleep(600)")))
    await bell.rang.wait()
    call.cancel() if how == "cancel" else await programs.adapter.close()
    await asyncio.wait([call])
    await bell.gone.wait()
    assert call.cancelled() if how == "cancel" else call.result().outcome is Outcome.UNKNOWN
    assert not (tmp_path / "survived").exists()


@pytest.mark.parametrize("code", [0, 1])
async def test_a_background_process_outlives_only_a_success(target, bell, tmp_path, code):
    await target("command").send(argv=with_grandchild(bell, f"sys.exit({code})"))
    await bell.rang.wait()
    if code == 0:
        bell.release()
    await bell.gone.wait()
    assert (tmp_path / "survived").exists() == (code == 0)


async def test_a_killed_program_gave_no_answer(target):
    reply = await target("command").send(argv=python("import os; os.kill(os.getpid(), 9)"))
    assert (reply.outcome, reply.response, reply.detail) == ("unknown", None, "ended by signal 9")
    assert not reply.is_error


@pytest.mark.parametrize("stream", [1, 2])
async def test_endless_output_ends_the_program(target, stream):
    argv = python(f"import os\nwhile True: os.write({stream}, b'y' * 4096)")
    reply = await target("command", max_reply_bytes=100_000).send(argv=argv)

    assert (reply.outcome, reply.response) == (Outcome.UNKNOWN, None)
    assert "over 100000 bytes" in reply.detail
    assert len(json.dumps(reply.record)) < 2200


async def test_a_fork_server_that_dies_is_replaced(target):
    programs = target("command")
    grandparent = ["sh", "-c", "ps -o ppid= -p $PPID"]
    first = int((await programs.send(argv=grandparent)).response["stdout"])
    os.kill(first, signal.SIGKILL)
    os.waitpid(first, 0)

    reply = await programs.send(argv=grandparent)
    assert reply.outcome is Outcome.APPLIED
    assert int(reply.response["stdout"]) != first


async def test_a_call_can_be_cancelled_at_any_point_of_its_start(target, caplog):
    programs = target("command")
    for turns in range(40):
        call = asyncio.create_task(programs.send(argv=["sleep", "600"]))
        for _ in range(turns):
            await asyncio.sleep(0)
        call.cancel()
        await asyncio.wait([call])

    assert (await programs.send(argv=["true"])).outcome is Outcome.APPLIED
    assert caplog.records == []  # such as a pipe that was closed twice
