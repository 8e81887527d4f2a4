"""The process that `confinement` starts. Its standard input carries jobs and their answers.

A child does the work. When a limit ends it, this process says so with an empty answer and forks
another, which is many times quicker than starting afresh. A child also gives way to another
after a large job, since the memory that it has freed would still count against the next.
"""

import os
import pickle
import resource
import signal
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NoReturn

from effectgate.config.expressions.confinement import MEMORY_BYTES

_OUT_OF_MEMORY, _SPENT = 3, 4
# Native code that is refused memory aborts or crashes.
_AT_A_LIMIT = (_OUT_OF_MEMORY, -signal.SIGPROF, -signal.SIGABRT, -signal.SIGSEGV)
_ANSWER_BYTES = 8 * 2**20
_ANSWER_BYTES_PER_BYTE = 4
_LARGE_JOB_BYTES = 2**20


def main() -> None:
    line = Connection(0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # it is lower already, or this system has no such limit
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    while True:
        if not (child := os.fork()):
            _serve(line)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status in _AT_A_LIMIT:
            line.send_bytes(b"")
        elif status != _SPENT:
            return


def _serve(line: Connection) -> NoReturn:
    try:
        while True:
            line.send_bytes(_answer(line.recv(), job := line.recv_bytes()))
            if len(job) > _LARGE_JOB_BYTES:
                os._exit(_SPENT)
    finally:
        os._exit(0)


def _answer(limit_s: float, job: bytes) -> bytes:
    signal.setitimer(signal.ITIMER_PROF, limit_s)
    try:
        function, arguments = pickle.loads(job)
        answer = pickle.dumps((function(*arguments), None))
    except MemoryError:
        os._exit(_OUT_OF_MEMORY)
    except Exception as error:
        answer = pickle.dumps((None, error))
    if len(answer) > _ANSWER_BYTES + _ANSWER_BYTES_PER_BYTE * len(job):
        os._exit(_OUT_OF_MEMORY)
    signal.setitimer(signal.ITIMER_PROF, 0)
    return answer


if __name__ == "__main__":
    main()
