"""Kills workers and controllers at random moments, checks that nothing was lost, and resumes.

Then it holds the verdicts on made-up suites to those of plain pytest.

Too slow for the test suite. Run it from the repository's root: python -m tests.soak.soak --runs 200
A seed fixes a run's options, its victim and the moment, but not how processes are scheduled.
"""

import argparse
import fcntl
import random
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from pytest_ciresults import load_hits, load_results, summarize
from tests.differential import compare_with_plain_pytest
from tests.harness import LONGEST_WAIT, Project, wait_until

CASES = 33
SUITE = """
    from pytest_ciresults import Hit

    @pytest.mark.ci_needs(memory="30%")
    @pytest.mark.parametrize("n", range(30))
    def test_case(n, golden_watchpoints):
        time.sleep(0.04 * (n % 3))
        golden_watchpoints.check([Hit(f"node{n}", slot, 3, 1) for slot in range(50)])

    @pytest.mark.ci_needs(devices=0)
    def test_with_a_child():
        subprocess.run(["/bin/sleep", "0.2"], start_new_session=True)

    @pytest.mark.ci_needs(isolate=True)
    def test_alone(): time.sleep(0.1)

    @pytest.mark.ci_needs(devices=WIDTH)
    def test_wide(): time.sleep(0.1)
"""
CONFTEST = """
    def pytest_ciresults_case_finished(case): note("finished", case=case.name)
    def pytest_runtest_call(item): note("ran", case=item.name)
    def pytest_sessionstart(session):
        note("worker" if hasattr(session.config, "workerinput") else "main")
"""
MODES = [
    "--ci-devices=0-1",
    "--ci-devices=0-1 --ci-timeout=60",
    "--ci-devices=0-1 --dist=loadfile",
    "--ci-devices=0-1 --ci-widen",
    "--ci-devices=0-1 --dist=load",
    "--ci-devices=0 -n0",
]
EXTRAS = [
    "--ci-csv-append",
    "--ci-lock-devices",
    "--reruns=1",
    "--ci-logs=logs",
    "--ci-deadline=1h",
]
EXTRAS += ["--ci-shard=1/1", "--ci-csv-first-device"]
FOR_THE_PLANNER = [
    "--ci-retries=1",
    "--ci-preload=json",
    "--ci-share=2",
    "--ci-cpu-workers=1",
    "--ci-progress=1",
]
BLOWS = (
    [("worker", signal.SIGKILL)] * 3
    + [("main", signal.SIGKILL)] * 2
    + [("main", signal.SIGTERM), ("main", signal.SIGINT)]
)


def strike(project, process, chance):
    """Kills only processes that said, in this project's notes, that they are its own."""
    role, number = chance.choice(BLOWS)
    # On a slow machine, blows that are timed from the start would all fall before the first case.
    sign = chance.choice(["main", "finished", "finished"])
    wait_until(lambda: project.notes(sign) or process.poll() is not None)
    for _ in range(chance.randint(1, 3) if role == "worker" else 1):
        time.sleep(chance.uniform(0, 1.2 if role == "worker" else 3))
        ours = {each.pid: each for each in project.leftovers()}
        if victims := [ours[note["pid"]] for note in project.notes(role) if note["pid"] in ours]:
            with suppress(psutil.Error):
                chance.choice(victims).send_signal(number)
    return f"{number.name} to {role}"


def is_free(path):
    with path.open() as lock, suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def check(project, status, log):
    wait_until(lambda: not project.leftovers(), "its processes to end")
    assert not any(each.is_dir() for each in project.path.glob("tmp/ciresults-*")), (
        "a scratch folder stayed"
    )
    # A dying process loses its environment, by which we know it, a moment before its files.
    wait_until(lambda: all(map(is_free, project.path.glob("locks/*"))), "its locks to be free")
    for golden in project.path.glob("golden/*.json"):
        assert len(load_hits(golden)) == 50, f"{golden.name} is half written"
    announced = [note["case"] for note in project.notes("finished")]
    if not (project.path / "out.csv").exists():
        assert status != 0, "there is no file"
        assert announced == [], "there is no file"
        return
    assert (project.path / "out.csv").read_bytes().endswith(b"\n"), "a row is cut off"
    results = project.results()
    assert set(announced) <= set(results), "a finished row is lost"
    assert len(set(announced)) == len(announced), "a case finished twice"
    loaded = load_results(project.path / "out.csv")
    assert {each.kind for each in loaded.findings} <= {"unfinished", "sequence-gap"}, (
        loaded.findings
    )
    all_passed = list(results.values()) == ["pass"] * CASES
    is_green = summarize(loaded).status == "success"
    assert all_passed or not (is_green or status == 0), "an unfinished run is green"
    assert is_green or status != 0, "a good run fails the gate"
    if project.journal("finish"):
        assert [row["Sequence"] for row in project.rows()] == list(map(str, range(len(results)))), (
            "a gap in Sequence"
        )
    assert not (
        lines := [line for line in log.read_text().splitlines() if "INTERNALERROR" in line]
    ), lines


def resume_until_green(project, options, chance):
    """Two resumes may be killed too."""
    for last in (False, False, True):
        good = (
            {name for name, result in project.results().items() if result == "pass"}
            if (project.path / "out.csv").exists()
            else set()
        )
        (project.path / "notes.jsonl").unlink(missing_ok=True)
        process = project.start("--ci-resume", *options)
        if not last:
            strike(project, process, chance)
        check(project, status := process.wait(LONGEST_WAIT), process.log)
        assert not good.intersection(note["case"] for note in project.notes("ran")), (
            "a case with a good row ran again"
        )
        if status == 0:
            return
    raise AssertionError("an undisturbed resume did not end green")


def soak(seed):
    chance = random.Random(seed)
    mode = chance.choice(MODES)
    options = [*mode.split(), *(extra for extra in EXTRAS if chance.random() < 0.4)]
    options += [extra for extra in FOR_THE_PLANNER if mode in MODES[:4] and chance.random() < 0.4]
    options += ["--ci-device-memory=1GiB"] * ("--ci-share=2" in options)
    options += ["--ci-csv=out.csv", "--golden-update", "--ci-lock-dir=locks"]
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        project.plugins = ["rerunfailures"]
        width = chance.choice(["2", "2, ranks=True"]) if mode in MODES[:4] else "1"
        project.write(conftest=CONFTEST, test_soak=SUITE.replace("WIDTH", width))
        process = project.start(*options)
        blow = strike(project, process, chance)
        try:
            check(project, process.wait(LONGEST_WAIT), process.log)
            if "--ci-csv-append" not in options:
                resume_until_green(project, options, chance)
        except Exception as error:
            last_log = max(project.path.glob("log*.txt")).read_text()
            print(
                f"seed {seed} ({' '.join(options)}; {blow}): {error!r}\n{last_log[-2500:]}",
                flush=True,
            )
            return "FAULT"
        finally:
            project.end_processes()
    return f"{blow}: exit status {process.returncode}"


def differ(seed):
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        project.is_quiet = True
        try:
            compare_with_plain_pytest(project, seed)
        except (Exception, pytest.fail.Exception) as error:
            print(f"made-up suite {seed}: {traceback.format_exc(limit=-2)}{error}", flush=True)
            return "FAULT"
        finally:
            project.end_processes()
    return "made-up suites with the verdicts of plain pytest"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument(
        "--suites", type=int, default=40, help="made-up suites to hold to plain pytest"
    )
    parser.add_argument("--seed", type=int, default=0, help="that of the first run")
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # a shell's `&` would have the runs ignore it
    with ThreadPoolExecutor(arguments.jobs) as pool:
        endings = Counter(pool.map(soak, range(arguments.seed, arguments.seed + arguments.runs)))
        endings.update(pool.map(differ, range(arguments.seed, arguments.seed + arguments.suites)))
    for ending, count in sorted(endings.items()):
        print(f"{count:5}  {ending}")
    return bool(endings["FAULT"])


if __name__ == "__main__":
    sys.exit(main())
