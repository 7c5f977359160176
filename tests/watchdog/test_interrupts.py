"""Ctrl-C ends a run without workers as it ends plain pytest."""

import pytest

# When Ctrl-C and the watchdog's probe come together, the kernel may hand both to another thread.
# This stages it: the thread takes SIGINT, and no probe reaches the main thread for a while.
CONFTEST = """
    import threading

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it

    def take_both_signals():
        time.sleep(0.2)
        set_handler = ctypes.CDLL(None).signal
        set_handler.argtypes = [ctypes.c_int, ctypes.c_void_p]
        set_handler.restype = ctypes.c_void_p
        handler = set_handler(signal.SIGURG, int(signal.SIG_IGN))
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        time.sleep(0.5)
        set_handler(signal.SIGURG, handler)

    def block():
        threading.Thread(target=take_both_signals).start()
        time.sleep(600)

    @pytest.fixture
    def blocks_in_setup(): block()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hook", "fixture"),
    [("def pytest_terminal_summary(): block()", ""), ("", "blocks_in_setup")],
    ids=["while reporting", "in a case"],
)
def test_a_ctrl_c_that_another_thread_takes_is_no_hang(project, hook, fixture):
    """The watchdog would take the run for stuck, and kill it after 17 s, or 3 s in a case."""
    project.write(conftest=f"{CONFTEST}\n    {hook}", test_one=f"def test_one({fixture}): pass")
    outcome = project.run("--ci-csv=out.csv", "-n0")
    assert outcome.status == pytest.ExitCode.INTERRUPTED
