"""Runs pytest as its users do, in a subprocess, and reads back what it wrote."""

import csv
import json
import os
import re
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jsonschema
import psutil
import pytest

from pytest_ciresults.results.records import FAILING
from pytest_ciresults.util.schemas import load_schema

REPOSITORY = Path(__file__).parents[1]
SHARED = REPOSITORY.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="the reference data is not beside this checkout"
)

LONGEST_WAIT = 90  # seconds
OPTIONAL_PLUGINS = (
    "hypothesispytest",
    "pytest_cov",
    "rerunfailures",
    "timeout",
    "pytest_forked",
    "pytest_order",
    "dependency",
)

# Importable by every generated test file.
KIT = '''
import ctypes, json, os, pathlib, signal, subprocess, sys, time

HERE = pathlib.Path(__file__).parent

def note(name, **facts):
    """Leave a fact for the test outside, such as the moment that a case began."""
    device = os.environ.get("DEVICE_ID")
    facts = {"name": name, "time": time.time(), "pid": os.getpid(), "device": device, **facts}
    with open(HERE / "notes.jsonl", "a") as file:
        file.write(json.dumps(facts) + "\\n")

def noted(name):
    path = HERE / "notes.jsonl"
    lines = path.read_text().splitlines() if path.exists() else []
    return sum(json.loads(line)["name"] == name for line in lines)

def wait_for(name, times=1):
    deadline = time.time() + 60
    while noted(name) < times:
        assert time.time() < deadline, f"{name} never happened"
        time.sleep(0.01)

def hang_in_native_code():
    """Holds the GIL, and no signal that can be handled ends it."""
    libc = ctypes.PyDLL(None)
    mutex = ctypes.create_string_buffer(128)
    libc.pthread_mutex_init(mutex, None)
    libc.pthread_mutex_lock(mutex)
    libc.pthread_mutex_lock(mutex)

def die():
    os.kill(os.getpid(), signal.SIGKILL)
'''


@cache
def validator(name):
    return jsonschema.Draft202012Validator(load_schema(name))


def wait_until(condition, what="the condition"):
    deadline = time.monotonic() + LONGEST_WAIT
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def read_rows(path):
    """The rows of a result CSV, each held to the schema."""
    with open(path, newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        validator("results").validate(row)
    return rows


def slow(*values, id=None):
    """A variant of a test that the quick run leaves out."""
    return pytest.param(*values, marks=pytest.mark.slow, id=id)


@dataclass
class Outcome:
    status: int
    output: str


class Project:
    """A folder with a test suite, on a machine without accelerators unless a test fakes some."""

    def __init__(self, path):
        self.path = path
        self.env = {}
        self.plugins = []
        self.is_quiet = False
        self._processes = []
        self.write(kit=KIT)
        self.write_file("pytest.ini", "[pytest]\npythonpath = .\n")
        (path / "bin").mkdir()
        (path / "tmp").mkdir()

    def write(self, **modules):
        for name, source in modules.items():
            prelude = "" if name == "kit" else "import pytest; from kit import *\n"
            self.write_file(
                f"{name.replace('__', '/')}.py", prelude + textwrap.dedent(source).lstrip("\n")
            )

    def write_file(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    def ini(self, *lines):
        self.write_file("pytest.ini", "\n".join(["[pytest]", "pythonpath = .", *lines, ""]))

    def install_program(self, name, script):
        self.write_file(f"bin/{name}", f"#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n").chmod(0o755)

    def environment(self):
        unused = " ".join(f"-p no:{name}" for name in OPTIONAL_PLUGINS if name not in self.plugins)
        return {
            **os.environ,
            "PATH": str(self.path / "bin"),
            "TMPDIR": str(self.path / "tmp"),
            "COLUMNS": "200",
            **self.env,
            "PYTEST_ADDOPTS": f"{unused} {self.env.get('PYTEST_ADDOPTS', '')}",
        }

    def spawn(self, *command, **options):
        log = self.path / f"log{len(self._processes)}.txt"
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                cwd=self.path,
                env=self.environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                **options,
            )
        process.log = log
        self._processes.append(process)
        return process

    def start(self, *arguments, **options):
        # Without /dev/nvidiactl and its kin counting, a GPU machine behaves like any other.
        fakes_hardware = any((self.path / "bin").iterdir()) or self.env
        platform = [] if fakes_hardware else ["-o", "ci_platform=cpu"]
        return self.spawn(
            sys.executable, "-m", "pytest", *platform, *map(str, arguments), **options
        )

    def finish(self, process):
        try:
            process.wait(LONGEST_WAIT)
        except subprocess.TimeoutExpired:
            pytest.fail(f"pytest hung:\n{process.log.read_text()}")
        outcome = Outcome(
            process.returncode, process.log.read_text(encoding="utf-8", errors="replace")
        )
        if not self.is_quiet:
            print(outcome.output)
        return outcome

    def run(self, *arguments, **options):
        return self.finish(self.start(*arguments, **options))

    def record(self, *arguments, status=0):
        """Run with a result file, and check what must hold for every finished run."""
        outcome = self.run("--ci-csv=out.csv", *arguments)
        assert outcome.status == status
        assert "INTERNALERROR" not in outcome.output
        rows = self.rows()
        assert [row["Sequence"] for row in rows] == [str(number) for number in range(len(rows))]
        assert self.journal("finish")[-1]["exit_status"] == status
        results = {row["Result"] for row in read_rows(self.path / "out.csv")}
        if rows and status != 5:
            assert bool(results & FAILING) == bool(status) or "--ci-quarantine" in str(arguments)
        return outcome

    def rows(self, name="out.csv"):
        """Those of cases."""
        return [row for row in read_rows(self.path / name) if row["Case Name"] != "(ciresults)"]

    def run_rows(self, name="out.csv"):
        """The results of the rows that stand for whole runs."""
        return [
            row["Result"]
            for row in read_rows(self.path / name)
            if row["Case Name"] == "(ciresults)"
        ]

    def column(self, title, name="out.csv"):
        """One column by test name, which must be unique."""
        rows = self.rows(name)
        cells = {row["Module"]: row[title] for row in rows}
        assert len(cells) == len(rows), "a case has two rows"
        return cells

    def results(self, name="out.csv"):
        return self.column("Result", name)

    def journal(self, event=None, name="out.journal.jsonl"):
        lines = [
            json.loads(line) for line in (self.path / name).read_text(encoding="utf-8").splitlines()
        ]
        chosen = [line for line in lines if event in (None, line["event"])]
        for line in chosen:
            validator("journal").validate(line)
        return chosen

    def ending(self, test):
        """The journal's end line for the test of this name."""
        number = next(
            line["case"] for line in self.journal("start") if line["nodeid"].endswith(f"::{test}")
        )
        return next(line for line in self.journal("end") if line["case"] == number)

    def message(self, test):
        return self.ending(test)["attempts"][-1].get("message", "")

    def note(self, name):
        """Let a test inside go on that waits for this."""
        with (self.path / "notes.jsonl").open("a") as notes:
            notes.write(json.dumps({"name": name}) + "\n")

    def notes(self, pattern=".*"):
        path = self.path / "notes.jsonl"
        lines = path.read_text().splitlines() if path.exists() else []
        return [note for note in map(json.loads, lines) if re.fullmatch(pattern, note["name"])]

    def wait_for(self, name, times=1):
        return wait_until(lambda: len(self.notes(name)) >= times and self.notes(name), name)

    def leftovers(self):
        """Live processes that this project's runs started. They all inherit its TMPDIR."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TMPDIR") == str(self.path / "tmp"):
                    found.append(process)
        return found

    def end_processes(self):
        for process in self._processes:
            process.kill()
            process.wait()
        for leftover in self.leftovers():
            with suppress(psutil.Error):
                leftover.kill()


SERVER = """
import os, socket, sys, time
import execnet.script.socketserver as server
from execnet.gateway_base import get_execmodel

name, skew, lag = sys.argv[1], float(sys.argv[2]), float(sys.argv[3])
send = socket.socket.sendall
socket.socket.sendall = lambda self, data: time.sleep(lag) or send(self, data)
socket.gethostname = lambda: name
os.environ["SERVER_PID"] = str(os.getpid())
real_time = time.time
time.time = lambda: real_time() + skew
server.execmodel = get_execmodel("thread")
listening = server.bind_and_listen("127.0.0.1:0", server.execmodel)
open(f"{name}.port", "w").write(f"{listening.getsockname()[1]}\\n")
server.startserver(listening, loop=True)
"""


def start_server(project, name, skew=0, lag=0, **variables):
    """Returns the address of a real socket server on loopback that passes for the host ``name``.

    Its clock is ``skew`` seconds ahead, and each message takes ``lag`` seconds to leave it.
    """
    before = project.env
    project.env = {**before, "HOST_NAME": name, **variables}
    project.spawn(sys.executable, "-c", SERVER, name, str(skew), str(lag))
    project.env = before
    port = project.path / f"{name}.port"
    wait_until(lambda: port.exists() and port.read_text().endswith("\n"), "the server to listen")
    return f"socket=127.0.0.1:{port.read_text().strip()}"


DUMPS = REPOSITORY / "tests" / "data" / "watchpoints"


@dataclass
class Call:
    status: int
    output: str
    errors: str


def failing_gate(ciresults, *arguments):
    """The output of ``ciresults summary``, which must fail. It tells the reason."""
    call = ciresults("summary", *arguments)
    assert call.status == 1
    return call.output
