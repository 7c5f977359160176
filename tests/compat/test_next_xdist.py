"""A copy of xdist in which one of its private names has changed, as in some later release."""

import re
import shutil
from pathlib import Path

import pytest
import xdist

from pytest_ciresults.compat.table import Use, patch, works

SUITE = """
    def test_passes(): pass
    def test_dies(): die()
    def test_fails(): assert False
    def test_last(): pass
"""
RESULTS = {"test_passes": "pass", "test_dies": "crash", "test_fails": "fail", "test_last": "pass"}


def rename(project, *names):
    rewrite(project, rf"(?<![\w\"])({'|'.join(names)})\b", r"\1_next", at_least=len(names))


def rewrite(project, pattern, replacement, at_least):
    copy = project.path / "next" / "xdist"
    shutil.copytree(Path(xdist.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    changes = 0
    for file in copy.rglob("*.py"):
        text, count = re.subn(pattern, replacement, file.read_text())
        file.write_text(text)
        changes += count
    assert changes >= at_least
    project.env = {"PYTHONPATH": str(copy.parent)}
    project.ini("norecursedirs = next", "ci_platform = cpu")
    project.write(test_suite=SUITE)


def test_every_part_in_the_table_is_there_today():
    assert [use for use in Use if not works(use)] == []


@pytest.mark.parametrize("mode", ["-n2", pytest.param("--ci-devices=0-1", marks=pytest.mark.slow)])
def test_recording_goes_on_without_the_private_names_of_xdists_loop(project, mode):
    rename(
        project,
        "_max_worker_restart",
        "_active_nodes",
        "_clone_node",
        "_failed_nodes_count",
        "loop_once",
    )
    project.record(mode, status=1)
    assert project.results() == RESULTS


@pytest.mark.slow
def test_such_a_name_may_also_move_to_another_object(project):
    rewrite(project, r"self\.(_active_nodes|_failed_nodes_count)\b", r"self.config.\1", at_least=2)
    project.record("-n2", status=1)
    assert project.results() == RESULTS


@pytest.mark.slow
def test_recording_goes_on_where_the_scheduler_says_in_one_line_that_it_cannot(project):
    rename(project, "putevent", "nodemanager", "shuttingdown")
    outcome = project.run("--ci-devices=0-1")
    (line,) = outcome.output.strip().splitlines()
    assert outcome.status == 4
    for words in (f"pytest-xdist {xdist.__version__} has no", "putevent", "--ci-csv still works"):
        assert words in line
    for mode in (["-n2"], ["--ci-devices=0-1", "--dist=load"]):
        project.record(*mode, status=1)
        assert project.results() == RESULTS


def test_a_patch_of_something_that_is_not_there_fails():
    with pytest.raises(AttributeError, match="cannot replace _clone_node"):
        patch(Use, "_clone_node", None)
