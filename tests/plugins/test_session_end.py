"""A user who asked for no workers gets plain pytest's ending, whatever conftest.py assumes."""

import pytest

from tests.harness import slow

pytestmark = pytest.mark.usefixtures("use")

GATHER = "CALLS = []\ndef pytest_runtest_call(item): CALLS.append(item.name)\n"
TWO = "def test_one(): pass\ndef test_two(): pass\n"
FAIL = "def pytest_sessionfinish(session):\n    if CALLS: session.exitstatus = 9"


@pytest.mark.parametrize(
    ("mode", "hook", "status", "words"),
    [
        ("--ci-timeout=60", FAIL, 9, "set the exit status to 9"),
        slow("--ci-isolate", FAIL, 9, "set the exit status to 9"),
        slow(
            "--ci-retries=1",
            "def pytest_sessionfinish(): assert not CALLS, 'a leak'",
            1,
            "AssertionError: a leak",
        ),
        slow(
            "--ci-deadline=9m",
            "def pytest_terminal_summary(): assert not CALLS, 'a leak'",
            1,
            "AssertionError: a leak",
        ),
        slow(
            "--ci-devices=0",
            "def pytest_sessionfinish(): CALLS and pytest.exit('a leak', 8)",
            8,
            "Exit: a leak",
        ),
        slow(
            "--ci-timeout=60",
            "def pytest_runtest_teardown(item): item.session.testsfailed += 1",
            1,
            "status to 1",
        ),
    ],
    ids=["status", "isolated", "exception", "exception in summary", "exit", "count of failures"],
)
def test_a_session_that_fails_in_our_worker_fails_the_run(project, mode, hook, status, words):
    project.write(conftest=GATHER + hook, test_two=TWO)
    assert words in project.record(mode, status=status).output
    assert list(project.results().values()) == ["pass", "pass"]


@pytest.mark.slow
@pytest.mark.parametrize("status", [1, 0])
def test_a_failure_that_is_retried_neither_fails_the_session_nor_masks_its_failure(project, status):
    project.write(
        conftest=GATHER + "def pytest_sessionfinish(session):\n"
        f"    if 'test_one' in CALLS: session.exitstatus |= {status}",
        test_two=TWO + "def test_flaky(): note('tried'); assert noted('tried') > 1",
    )
    output = project.record("--ci-retries=1", status=status).output
    assert set(project.results().values()) == {"pass"}
    assert ("set the exit status to 1" in output) == bool(status)


REPORTING = """
SEEN = []
def pytest_runtest_logreport(report): SEEN.append(report)
def pytest_sessionfinish():
    pathlib.Path("calls.txt").write_text(" ".join(CALLS))
    print(f"printed {len(CALLS)} calls")
def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"summary of {len(CALLS)} calls and {len(SEEN)} reports")
"""


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["--ci-timeout=60", "--ci-retries=1 -s"])
def test_the_text_and_files_of_the_only_worker_replace_the_empty_ones(project, mode):
    project.write(conftest=GATHER + REPORTING, test_two=TWO)
    lines = [line for line in project.record(*mode.split()).output.splitlines() if " calls" in line]
    assert lines == ["printed 2 calls", "summary of 2 calls and 6 reports"]
    assert (project.path / "calls.txt").read_text() == "test_one test_two"


@pytest.mark.slow
def test_a_file_that_the_main_process_builds_on_is_left_to_it(project):
    project.write(
        conftest="""
        def pytest_sessionfinish(session):
            file = pathlib.Path("merged.txt")
            in_worker = hasattr(session.config, "workerinput")
            file.write_text("worker" if in_worker else file.read_text() + " and main")
        """,
        test_two=TWO,
    )
    project.record("--ci-timeout=60")
    assert (project.path / "merged.txt").read_text() == "worker and main"


@pytest.mark.slow
def test_of_several_processes_only_what_the_main_process_lacks_is_shown(project):
    project.write(
        conftest=GATHER + "def pytest_terminal_summary(terminalreporter):\n"
        "    for name in CALLS: terminalreporter.write_line(f'called {name}')",
        counter="SEEN = []\ndef pytest_runtest_logstart(): SEEN.append(1)\n"
        "def pytest_terminal_summary(): print(f'counted {len(SEEN)}')",
        test_two=TWO,
    )
    project.env["PYTHONPATH"] = str(project.path)
    lines = project.record("--ci-isolate", "-p", "counter").output.splitlines()
    shown = [line for line in lines if line.startswith(("called", "counted"))]
    assert shown == ["counted 2", "called test_one", "called test_two"]


@pytest.mark.slow
def test_workers_that_the_user_asked_for_end_as_under_xdist(project):
    project.write(conftest=GATHER + FAIL, test_two=TWO)
    project.record("-n1", "--ci-timeout=60")
