"""The harness of the end-to-end tests. It shares no code with the broker, so it is an independent check."""

import os
import signal
import time
import uuid

TIMEOUT_SECONDS = 30


def until(probe, what, seconds=TIMEOUT_SECONDS):
    """Polls `probe` and returns its first truthy result. Fails after `seconds`, naming `what`."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return result


def pause(process):
    """Returns once every thread has stopped. On a busy machine, some run on for a while after the signal."""
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)


def fresh_name():
    return "t" + uuid.uuid4().hex[:12]


def now_ms():
    return int(time.time() * 1000)
