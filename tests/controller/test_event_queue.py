"""The way from other threads to the main one."""

import threading

from pytest_ciresults.controller.event_queue import EventQueue


def test_looking_into_an_empty_queue_never_waits():
    """On Python 3.9, ``SimpleQueue.get(timeout=0)`` now and then waits for ever."""

    def look():
        for _ in range(100_000):
            taken.append(EventQueue().take(0.0))

    taken = []
    looking = threading.Thread(target=look, daemon=True)
    looking.start()
    looking.join(30)
    assert taken == [None] * 100_000
