"""A timeout's report, with pystack."""

import time
from importlib.util import find_spec

import pytest

from pytest_ciresults.watchdog.native_stacks import describe_threads

needs_pystack = pytest.mark.skipif(not find_spec("pystack"), reason="pystack is not installed")


def thread(number, name, *frames):
    lines = [f"Traceback for thread {number} ({name}) [] (most recent call last):"]
    for frame in frames:
        if frame.endswith(".py"):
            lines += [f'    (Python) File "/x/{frame}", line 3, in work', "        work()"]
        else:
            lines.append(f'    (C) File "???", line 0, in {frame} (/lib/libx.so)')
    return "\n".join([*lines, "", ""])


def test_the_main_thread_is_first_and_like_threads_are_joined():
    dump = "".join(
        [
            thread(9, "python", "threading.py", "execnet/gateway.py", "read"),
            thread(8, "pool", "clone", "gomp_wait"),
            thread(7, "pool", "clone", "gomp_wait"),
            thread(
                5, "python", "_start", "_pytest/runner.py", "test_a.py", "c10d::wait(int)", "???"
            ),
        ]
    )
    assert describe_threads(dump, 5) == [
        "  Main thread:\n    c10d::wait(int) (libx.so)\n    work (/x/test_a.py:3)",
        "  2 threads pool:\n    gomp_wait (libx.so)\n    clone (libx.so)",
    ]


@pytest.mark.slow
@needs_pystack
def test_ranks_and_children_show_where_they_hang(project):
    project.write(
        test_a="""
        @pytest.mark.ci_needs(devices=2, ranks=True, timeout=3)
        def test_a(ci_device):
            if ci_device.rank:
                subprocess.run([sys.executable, "-c", "import time; time.sleep(60)"])
            hang_in_native_code()
        """,
    )
    output = project.record("--ci-devices=0-1", "--ci-logs=logs", status=1).output
    logs = [log.read_text() for log in (project.path / "logs").iterdir()]
    assert project.results() == {"test_a": "timeout"}
    for text in (output, *logs):
        assert "hang_in_native_code" in text
        if "Native stacks" not in text:
            pytest.skip("pystack cannot attach here, or was too slow")
        assert "pthread_mutex_lock" in text
    assert "Child process" in output


@pytest.mark.slow
@needs_pystack
def test_a_call_that_a_signal_would_wake_is_shown(project):
    project.write(test_a="def test_a(): ctypes.CDLL(None).sleep(600)")
    output = project.record("--ci-timeout=1", status=1).output
    if "Native stacks" not in output:
        pytest.skip("pystack cannot attach here, or was too slow")
    assert "nanosleep" in output.partition("Main thread:")[2].splitlines()[1]
    assert "in test_a" in output.partition("Native stacks")[0]


@pytest.mark.slow
def test_a_pystack_that_hangs_does_not_hold_up_the_kill(project):
    project.write_file("site/pystack.py", "import time; time.sleep(600)")
    project.env = {"PYTHONPATH": str(project.path / "site")}
    project.write(test_a="def test_a(): hang_in_native_code()")
    began = time.monotonic()
    project.record("--ci-timeout=1", status=1)
    assert time.monotonic() - began < 60
    assert "in hang_in_native_code" in project.message("test_a")
    assert "Native stacks" not in project.message("test_a")
