"""What the benchmarks share: running a command, and printing a figure beside its goal."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

# Installed plugins that are not under test would add the same seconds to every run, and flatter
# each ratio.
BYSTANDERS = (
    "hypothesispytest",
    "pytest_cov",
    "rerunfailures",
    "timeout",
    "pytest_forked",
    "pytest_isolate",
    "pytest_order",
    "dependency",
)


class Cost(NamedTuple):
    wall: float
    cpu: float
    peak_mib: float


def measure(*command, cwd=None, good=(0,)):
    environment = {
        name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"
    }
    with tempfile.TemporaryFile() as output:
        began = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), cwd=cwd, env=environment, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in good:
            output.seek(0)
            sys.exit(
                f"{command} exited with {process.returncode}:\n{output.read().decode()[-3000:]}"
            )
    return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def pytest(folder, *arguments, good=(0,), python=(sys.executable,)):
    """A bystander that ``arguments`` ask for with ``-pNAME`` is left to load by itself."""
    asked = {each for each in arguments if str(each).removeprefix("-p") in BYSTANDERS}
    options = ["-q", *(f"-pno:{name}" for name in BYSTANDERS if f"-p{name}" not in asked)]
    others = [each for each in arguments if each not in asked]
    return measure(*python, "-m", "pytest", *options, *others, cwd=folder, good=good)


@contextmanager
def suite(files):
    with tempfile.TemporaryDirectory() as folder:
        for name, text in {"pytest.ini": "[pytest]\n", **files}.items():
            Path(folder, name).write_text(text)
        yield Path(folder)


def empty_tests(count, per_file=100):
    body = "".join(f"def test_{n}(): pass\n" for n in range(per_file))
    return {f"test_{n}.py": body for n in range(count // per_file)}


def timed(function, *arguments, repeat=1, **keywords):
    """The shortest of some calls, in seconds."""
    seconds = []
    for _ in range(repeat):
        began = time.perf_counter()
        function(*arguments, **keywords)
        seconds.append(time.perf_counter() - began)
    return min(seconds)


def show(what, figure, goal=""):
    remark = f"goal: {goal}" if goal else ""
    print(f"{what:<62}{figure:>14}   {remark}", flush=True)
