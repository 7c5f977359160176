"""Signs of life: in a CI log, on a terminal, and from another shell."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

import pytest

from pytest_ciresults.results.liveness import state_of
from pytest_ciresults.results.records import Process, Pulse, Run
from tests.harness import wait_until

SUITE = """
    def test_bad(): assert False
    def test_slow():
        note("slow")
        if noted("slow") > noted("quick"): wait_for("go")
    def test_last(): time.sleep(0.2)
"""


@pytest.mark.slow
def test_plain_lines_name_a_case_that_is_slow_and_status_tells_the_same(project, ciresults):
    project.write(test_a=SUITE)
    project.note("quick")
    project.record("--ci-devices=3", status=1)
    process = project.start(
        "--ci-csv=out.csv", "--ci-devices=3", "--ci-progress=0.5", "--ci-logs=logs"
    )
    slow = (
        r"1 of 3 done, 1 failed\n.* device 3: [\d.]+s \(slow: usually 0\.\ds\) test_a.py::test_slow"
    )
    wait_until(lambda: re.search(slow, process.log.read_text()))
    call = ciresults("status", ".")
    assert call.status == 0
    assert "out.csv: running for" in call.output
    assert re.search(slow + r"\n +log: logs/test_a", call.output)
    project.note("go")
    project.finish(process)
    assert re.search(
        r"finished .* ago with exit status 1\n  3 of 3 done, 1 failed\n$",
        ciresults("status", ".").output,
    )


def test_status_tells_a_dead_run(project, ciresults):
    project.write(test_a=SUITE)
    process = project.start("--ci-csv=out.csv")
    project.wait_for("slow")
    process.kill()
    process.wait()
    call = ciresults("status", "out.csv")
    assert call.status == 1
    assert "out.csv: dead" in call.output
    assert re.search(r": at least [\d.]+s test_a.py::test_slow", call.output)


def test_a_run_on_another_machine_is_judged_by_its_pulse():
    run = Run("a", 1000.0, 0, process=Process("elsewhere", os.getpid()))
    assert state_of(run, 1001.0) == "unknown"
    with_pulse = replace(run, pulse=Pulse(2000.0, None))
    assert state_of(with_pulse, 2060) == "running"
    assert state_of(with_pulse, 2200) == "dead"


@pytest.mark.slow
@pytest.mark.parametrize(("option", "is_shown"), [("-q", True), ("--ci-progress=0", False)])
def test_a_terminal_gets_a_live_status_that_goes_before_pytest_writes(project, option, is_shown):
    project.write(test_a="def test_first(): pass\ndef test_slow(): time.sleep(2.5)")
    project.env = {"TERM": "xterm"}
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "pytest", "--ci-devices=0", "--color=no", option]
    with subprocess.Popen(
        command, cwd=project.path, env=project.environment(), stdout=theirs, stderr=theirs
    ):
        os.close(theirs)
        output = b""
        with suppress(OSError):
            while piece := os.read(ours, 4096):
                output += piece
    os.close(ours)
    status = rb"1 of 2 done\r\n  device 0: [\d.]+s test_a.py::test_slow"
    erased_before_the_next_dot = rb".*?\x1b\[2A\x1b\[2G\x1b\[J\."
    assert bool(re.search(status + erased_before_the_next_dot, output)) == is_shown
    assert b"2 passed" in output.rpartition(b"\x1b[J")[2]
