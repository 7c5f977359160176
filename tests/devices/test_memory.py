"""The resident memory of a process and its children."""

import os
import subprocess
import sys
import textwrap

import pytest

from pytest_ciresults.devices.memory import process_tree_of, resident
from tests.harness import wait_until

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="children are measured on Linux only"
)

MIB = 2**20
PARENT = """
    import mmap, os, sys

    def pause(): print(flush=True); sys.stdin.readline()
    def in_fork(work):
        if not os.fork():
            kept = work(); pause(); os._exit(0)
        os.wait()
    def overwrite(): model[: 100 * 2**20 : 4096] = bytes(25600)
    def take_huge_pages():
        kept = mmap.mmap(-1, 100 * 2**20, flags=mmap.MAP_PRIVATE)
        if os.path.exists("/sys/kernel/mm/transparent_hugepage"): kept.madvise(mmap.MADV_HUGEPAGE)
        kept[::4096] = bytes(25600)
        return kept

    model = bytearray(b"x") * 200 * 2**20
    pause()
"""


@pytest.fixture
def parent_that(tmp_path):
    """Starts a process that holds 200 MiB.

    Gives it, and a function for what its process tree has taken since.
    """
    started = []

    def start(goes_on):
        command = [sys.executable, "-c", textwrap.dedent(PARENT) + goes_on]
        parent = subprocess.Popen(
            command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        started.append(parent)
        parent.stdout.readline()
        alone = resident([parent.pid])
        os.write(parent.stdin.fileno(), b"\n")
        return parent, lambda: (resident(process_tree_of(parent.pid)) - alone) / MIB

    yield start
    for parent in started:
        parent.communicate()


@pytest.mark.parametrize(
    ("work", "taken"),
    [
        ("lambda: None", 0),
        ("lambda: in_fork(lambda: None)", 0),
        ("lambda: b'x' * 100 * 2**20", 100),
        ("overwrite", 100),
        ("take_huge_pages", 100),
    ],
)
def test_a_fork_counts_only_for_what_it_adds(parent_that, work, taken):
    parent, growth = parent_that(f"in_fork({work})")
    parent.stdout.readline()
    assert growth() == pytest.approx(taken, abs=15)


def test_a_program_that_is_about_to_start_adds_nothing(parent_that, tmp_path):
    os.mkfifo(tmp_path / "gate")
    stop_before_exec = "[(os.POSIX_SPAWN_OPEN, 9, 'gate', os.O_RDONLY, 0)]"
    parent, growth = parent_that(
        f"os.posix_spawn('/bin/sh', ['sh', '-c', ':'], {{}}, file_actions={stop_before_exec})"
    )
    wait_until(lambda: len(process_tree_of(parent.pid)) == 2)
    taken = growth()
    (tmp_path / "gate").write_text("")
    assert taken == pytest.approx(0, abs=15)
