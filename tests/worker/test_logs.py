"""--ci-logs."""

import json
import re

import psutil
import pytest

from pytest_ciresults.util.secrets import Masker
from pytest_ciresults.watchdog.log_writer import HEAD, TAIL
from tests.harness import slow, start_server, wait_until

SUITE = """
    import logging

    def speak():
        print("from Python")
        ctypes.CDLL(None).printf(b"from C\\n")
        subprocess.run(["/bin/sh", "-c", "echo from a child >&2"])

    def test_fails(): speak(); logging.error("from logging"); assert 1 == 2
    def test_passes(): speak()
    @pytest.mark.ci_needs(isolate=True)
    def test_crashes(): speak(); ctypes.string_at(0)
    @pytest.mark.ci_needs(timeout=2)
    def test_hangs(): speak(); hang_in_native_code()
"""
SPOKEN = ("from Python\n", "from C\n", "from a child\n")


def logs_of(project, test):
    return [
        (project.path / path).read_text()
        for attempt in project.ending(test)["attempts"]
        for path in attempt.get("logs", ())
    ]


def all_logs(project):
    return sorted(project.path.glob("logs/*"))


@pytest.mark.slow
@pytest.mark.parametrize("mode", [[], ["--ci-devices=0-1"]])
def test_each_failed_attempt_has_its_output_and_its_traceback(project, mode):
    project.write(test_a=SUITE)
    outcome = project.record("--ci-logs=logs", *mode, status=1)
    ends = {
        "test_fails": ["from logging", "assert 1 == 2"],
        "test_crashes": ["SIGSEGV"],
        "test_hangs": ["timeout: "],
    }
    for test, parts in ends.items():
        (log,) = logs_of(project, test)
        assert [log.count(line) for line in SPOKEN] == [1, 1, 1]
        assert all(part in log for part in [*parts, test])
        assert f"log: {project.ending(test)['attempts'][0]['logs'][0]}" in outcome.output
    assert len(all_logs(project)) == 3
    assert "Captured stdout call" in outcome.output


@pytest.mark.slow
def test_all_logs_can_be_kept_and_any_node_id_gets_a_safe_name(project):
    project.write(
        test_a="""
        @pytest.mark.parametrize("n", range(5), ids=["../../x", "a/b", "a:b", "A:B", "é" * 400])
        def test_it(n): print("case", n)
        """
    )
    project.record("--ci-logs=logs", "--ci-logs-keep=all")
    first_lines = [path.read_text().splitlines()[1] for path in all_logs(project)]
    assert sorted(first_lines) == [f"case {n}" for n in range(5)]


@pytest.mark.parametrize("retry", ["--ci-retries=1", slow("--reruns=1")])
def test_each_attempt_has_its_own_log(project, retry):
    project.plugins = ["rerunfailures"]
    project.write(test_a="def test_it(): note('ran'); print('attempt', noted('ran')); assert False")
    project.record("--ci-logs=logs", retry, status=1)
    first_lines = [log.splitlines()[1] for log in logs_of(project, "test_it")]
    assert first_lines == ["attempt 1", "attempt 2"]


@pytest.mark.slow
def test_each_rank_has_a_log_that_stays_only_if_the_case_fails(project):
    project.write(
        test_a="""
        @pytest.mark.ci_needs(devices=2, ranks=True)
        @pytest.mark.parametrize("bad", [1, 9])
        def test_it(ci_device, bad): print("rank", ci_device.rank); assert ci_device.rank != bad
        """
    )
    project.record("--ci-logs=logs", "--ci-devices=0-1", status=1)
    assert [log.splitlines()[1] for log in logs_of(project, "test_it[1]")] == ["rank 0", "rank 1"]
    assert len(all_logs(project)) == 2


def test_a_log_grows_while_the_gil_is_held_and_survives_sigkill(project):
    project.env = {"HUB_TOKEN": "hf_verysecret"}
    project.write(
        test_a="def test_it(): print('token', os.environ['HUB_TOKEN']); hang_in_native_code()"
    )
    process = project.start("--ci-csv=out.csv", "--ci-logs=logs")
    wait_until(lambda: any("token ***\n" in path.read_text() for path in all_logs(project)))
    process.kill()
    wait_until(lambda: not project.leftovers())
    log = project.path / project.journal("start")[0]["logs"][0]
    assert log.read_text() == "# test_a.py::test_it\ntoken ***\n"


@pytest.mark.slow
def test_a_flood_keeps_its_head_and_tail_and_fills_no_memory(project):
    project.write(
        test_a="""
        def test_it():
            print("the first words")
            for _ in range(400):
                os.write(1, b"x" * 999_999 + b"\\n")
            print("the last words")
            assert False

        def test_after():
            if sys.platform == "linux": note("memory", status=open("/proc/self/status").read())
        """
    )
    project.is_quiet = True
    project.record("--ci-logs=logs", status=1)
    (log,) = logs_of(project, "test_it")
    assert log.splitlines()[1] == "the first words"
    assert "\nthe last words\n" in log[-2000:]
    assert log.count("left out the middle") == 1
    assert HEAD + TAIL <= len(log) <= HEAD + 2 * TAIL + 100
    if psutil.LINUX:
        status = project.notes("memory")[0]["status"]
        peak_kilobytes = int(re.search(r"VmHWM:\s*(\d+)", status)[1])
        assert peak_kilobytes < 200_000


def test_a_secret_is_masked_wherever_the_output_is_cut(monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", "hf_\nvery_secret")
    output = b"\xff hf_\nvery_secret https://me:password@host/ hf_"
    for cut in range(len(output)):
        masker = Masker()
        masked = masker.feed(output[:cut]) + masker.feed(output[cut:]) + masker.flush()
        assert masked == b"\xff *** https://me:***@host/ hf_"


@pytest.mark.slow
def test_summaries_and_the_page_find_a_log_after_a_merge(project, ciresults):
    project.write(test_a="def test_it(): assert False")
    project.run("--ci-csv=night/out.csv", "--ci-logs=night/logs")
    (log,) = project.path.glob("night/logs/*")
    ciresults("merge", "night", "-o", "all/merged.csv")
    summary = json.loads(ciresults("summary", "all", "--format=json").output)
    assert summary["failures"][0]["logs"] == [f"night/logs/{log.name}"]
    ciresults("report", "all", "-o", "site/page.html")
    assert f'"./../night/logs/{log.name}"' in (project.path / "site/page.html").read_text()


@pytest.mark.slow
def test_the_log_of_another_host_is_brought_home(project, request):
    if "px" not in vars(request.config.option):
        pytest.skip("--px needs xdist 3.7")
    project.write(test_a="def test_it(): print('far away'); assert False")
    (project.path / "far").mkdir()
    for name in ("test_a.py", "kit.py", "pytest.ini"):
        (project.path / "far" / name).write_text((project.path / name).read_text())
    proxy = start_server(project, "far")
    project.record(
        "--ci-logs=logs",
        "--px",
        f"id=far//{proxy}",
        "--tx",
        "popen//via=far//chdir=far",
        "-d",
        status=1,
    )
    assert "far away" in logs_of(project, "test_it")[0]
    assert len(list(project.path.glob("far/logs/*"))) == 1
