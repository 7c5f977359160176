"""``ciresults explain`` on real runs."""

import json
import re
import shlex
import signal
import sys

import pytest

from pytest_ciresults.devices import locks
from tests.harness import validator, wait_until

ON_TWO = ("--ci-devices=0-1", "--ci-platform=cpu")
EXPLAIN = (sys.executable, "-m", "pytest_ciresults", "explain")

POLLUTED = """
    import kit
    pytestmark = pytest.mark.xdist_group("one")

    @pytest.mark.parametrize("n", range(4))
    def test_case(n):
        if n == 2:
            kit.is_dirty = True

    def test_victim():
        if hasattr(kit, "is_dirty"):
            {}
"""


@pytest.fixture(autouse=True)
def own_locks(project):
    project.env["PYTEST_ADDOPTS"] = f"--ci-lock-dir={project.path / 'locks'}"


def start(project, *arguments):
    return project.spawn(*EXPLAIN, "out.csv", *arguments)


def finish(project, process):
    process.wait(600)  # it starts pytest dozens of times
    return project.finish(process)


def explain(project, *arguments, status=0):
    outcome = finish(project, start(project, "--format=json", *arguments))
    assert outcome.status == status
    document = json.loads(outcome.output[outcome.output.index('{\n  "version"') :])
    validator("explanation").validate(document)
    return {each["test"].partition("::")[2]: each for each in document["explanations"]}


@pytest.mark.slow
@pytest.mark.parametrize("how", ["assert False", "ctypes.string_at(0)"])
def test_a_polluter_is_named_and_the_command_shows_the_failure(project, how):
    project.write(test_a=POLLUTED.format(how))
    project.ini("addopts = --junitxml=junit.xml -x", "ci_retries = 1")
    ran = project.record(*ON_TWO)
    assert "explain: ciresults explain out.csv test_a.py::test_victim" in ran.output
    files = [project.path / name for name in ("out.csv", "out.journal.jsonl", "junit.xml")]
    files += (project.path / ".pytest_cache").rglob("*")
    before = [file.stat().st_mtime_ns for file in files]
    outcome = finish(project, start(project, "test_victim"))
    assert outcome.status == 0
    assert "It fails after this case:\n  test_a.py::test_case[2]\n" in outcome.output
    assert [file.stat().st_mtime_ns for file in files] == before
    assert not list((project.path / "tmp").glob("ciresults-*"))
    arguments = shlex.split(outcome.output.rpartition("python -m pytest")[2])
    assert "FAILED test_a.py::test_victim" in project.run(*arguments, "--ci-retries=0").output


@pytest.mark.slow
def test_a_bad_device_a_timeout_and_a_failure_that_is_gone(project):
    project.write(
        test_a="""
        def test_device():
            marker = HERE / "bad"
            if not marker.exists():
                marker.write_text(os.environ["DEVICE_ID"])
            assert marker.read_text() != os.environ["DEVICE_ID"]

        @pytest.mark.ci_needs(timeout=0.3)
        def test_hang(): time.sleep(60)

        def test_gone(): assert "ON_CI" not in os.environ
        """
    )
    project.env["ON_CI"] = "1"
    project.record(*ON_TWO, status=1)
    del project.env["ON_CI"]
    found = explain(project, "--budget=0", status=1)
    assert found["test_device"]["verdict"] == "device"
    assert found["test_device"]["devices"] == [(project.path / "bad").read_text()]
    assert found["test_hang"]["verdict"] == "alone"
    assert found["test_gone"]["verdict"] == "not again"
    assert found["test_gone"]["differences"] == ["environment variables differ: ON_CI"]


@pytest.mark.slow
def test_a_case_that_shared_its_device(project):
    project.write(
        test_a="""
        import fcntl

        def hold(seconds):
            with open(HERE / f"memory{os.environ['DEVICE_ID']}", "w") as memory:
                fcntl.flock(memory, fcntl.LOCK_EX | fcntl.LOCK_NB)
                time.sleep(seconds)

        def test_hog(): hold(3)
        def test_bystander(): time.sleep(3)
        def test_victim():
            time.sleep(1.5)
            hold(0)
        """
    )
    project.record("--ci-devices=0", "--ci-platform=cpu", "-n3", status=1)
    found = explain(project)["test_victim"]
    assert (found["verdict"], found["beside"]) == ("beside", ["test_a.py::test_hog"])


@pytest.mark.slow
def test_an_import_that_breaks_a_run_without_workers(project):
    project.write(
        test_a="import kit\ndef test_victim():\n    if hasattr(kit, 'dirty'): ctypes.string_at(0)",
        test_0="import kit\nkit.dirty = True\ndef test_innocent(): pass",
    )
    assert project.run("--ci-csv=out.csv").status == -signal.SIGSEGV
    found = explain(project)["test_victim"]
    assert (found["verdict"], found["imports"], found["earlier"]) == ("after", ["test_0.py"], [])
    assert found["does_command_fail"]


@pytest.mark.slow
def test_a_widened_case_is_tried_with_all_its_devices(project):
    project.env["CUDA_VISIBLE_DEVICES"] = "0,1"
    needs_two = (
        "pytestmark = pytest.mark.skipif(',' not in os.environ['CUDA_VISIBLE_DEVICES'], reason='')"
    )
    project.write(test_a=re.sub("pytestmark = .*", needs_two, POLLUTED.format("assert False")))
    project.record("--ci-devices=auto", "--ci-platform=cuda", status=1)
    found = explain(project)["test_victim"]
    assert (found["earlier"], found["devices"]) == (["test_a.py::test_case[2]"], ["0", "1"])
    assert found["does_command_fail"]


@pytest.mark.slow
def test_a_withheld_option_is_asked_for(project):
    project.write(
        conftest="def pytest_addoption(parser): parser.addoption('--api-key')",
        test_a="def test_a(request): assert not request.config.option.api_key and False",
    )
    project.record("--api-key=hunter2", status=1)
    found = explain(project, status=1)["test_a"]
    assert found["verdict"] == "undecided"
    assert "withholds --api-key=***; give it in PYTEST_ADDOPTS" in found["differences"][-1]
    project.env["PYTEST_ADDOPTS"] += " --api-key=hunter2"
    assert explain(project)["test_a"]["verdict"] == "alone"


def test_pytest_is_not_started_in_the_folder_of_the_results(project):
    project.write(test_b="def test_b(): assert False")
    project.run("--ci-csv=download/out.csv")
    journal = project.path / "download/out.journal.jsonl"
    journal.write_text(journal.read_text().replace('"directory":"."', '"directory":"download"'))
    outcome = finish(project, project.spawn(*EXPLAIN, "download", "--trust=no"))
    assert (outcome.status, "started in the folder of the results" in outcome.output) == (2, True)


class TestConsent:
    @pytest.fixture(autouse=True)
    def run_with_a_plugin(self, project):
        project.write(test_a="def test_a(): assert False", extra="note('loaded')")
        project.env["PYTHONPATH"] = str(project.path)
        project.record("-p", "extra", status=1)
        (project.path / "notes.jsonl").unlink()

    def test_nothing_is_loaded_unasked(self, project):
        outcome = finish(project, start(project))
        assert outcome.status == 2
        assert "or write files: -p extra; pass --trust=yes" in outcome.output
        assert not project.notes()

    @pytest.mark.slow
    @pytest.mark.parametrize("trust", ["yes", "no"])
    def test_the_users_answer_counts(self, project, trust):
        found = explain(project, f"--trust={trust}")["test_a"]
        assert found["verdict"] == "alone"
        assert bool(project.notes()) == ("-p extra" in found["command"]) == (trust == "yes")


@pytest.mark.parametrize(
    ("file", "complaint"),
    [
        ("download/test_b.py", "lies in the folder of the results"),
        pytest.param("deploy.py", "is not named like a test file", marks=pytest.mark.slow),
        pytest.param("guide.rst", "is not named like a test file", marks=pytest.mark.slow),
        pytest.param("../test_b.py", "is not in this checkout", marks=pytest.mark.slow),
    ],
)
def test_a_journal_cannot_have_any_file_run(project, file, complaint):
    project.write(test_b="def test_b(): assert False")
    project.run("--ci-csv=download/out.csv")
    stem = file.rpartition("/")[2].partition(".")[0]
    for result in (project.path / "download").iterdir():
        text = (
            result.read_text().replace("test_b.py", file).replace(",test_b,test", f",{stem},test")
        )
        result.write_text(text)
    if ".." not in file:
        project.write_file(file, "from kit import *; note('ran')")
    outcome = finish(project, project.spawn(*EXPLAIN, "download", "--trust=no"))
    assert (outcome.status, complaint in outcome.output) == (2, True)
    assert not project.notes()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_gives_what_is_known_and_leaves_nothing(project, number):
    project.write(
        test_a="""
        def test_a():
            note("case")
            if noted("case") > 2:
                time.sleep(60)
            assert False
        """
    )
    project.record(*ON_TWO, status=1)
    process = start(project)
    project.wait_for("case", 3)
    process.send_signal(number)
    outcome = finish(project, process)
    assert outcome.status == 130
    assert "it failed 1 of 1 time" in outcome.output
    assert "Note: interrupted while" in outcome.output
    wait_until(lambda: not project.leftovers(), "all processes to end")


@pytest.mark.slow
def test_a_locked_device_is_not_used_and_the_budget_holds(project):
    project.write(test_a="def test_a(): note('case'); assert False")
    project.record("--ci-devices=0", "--ci-platform=cpu", status=1)
    lock = locks.lock_path(str(project.path / "locks"), "cpu-0")
    assert locks.try_acquire(lock, "the nightly run") is None
    try:
        outcome = finish(project, start(project, "--budget=15s"))
    finally:
        locks.release(lock)
    assert "waiting for device 0, in use by the nightly run" in outcome.output
    assert "the time ran out" in outcome.output
    assert len(project.notes()) == 1


def test_a_csv_without_its_journal_is_refused(project, ciresults):
    project.write(test_a="def test_a(): assert False")
    project.record(status=1)
    (project.path / "out.journal.jsonl").unlink()
    call = ciresults("explain", "out.csv")
    assert (call.status, "explain needs the journal" in call.errors) == (2, True)
