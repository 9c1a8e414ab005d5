"""Each thread's current stream, and for the `race` check, the order of all streams' work."""

import threading

from emu.checks.streams import Timeline

DEFAULT_STREAM = 0
TIMELINE = Timeline()


class _Current(threading.local):
    def __init__(self) -> None:
        self.stream = DEFAULT_STREAM
        self.outer_streams: list[int] = []  # of the open `with stream:` blocks


current = _Current()


def wait_on_host(stream: int | None = None) -> None:
    """The program waits for all that is on a stream, by default the current one."""
    TIMELINE.wait_on_host(TIMELINE.moment(current.stream if stream is None else stream))
