"""No snapshot is lost that plain pytest would keep, and an unused one is still found."""

import re

import pytest

from pytest_ciresults.compat.table import PluginUse, works

pytestmark = pytest.mark.slow

needs_reports = pytest.mark.skipif(
    not works(PluginUse.SNAPSHOT_REPORTS), reason="needs a syrupy that hears of workers"
)

SUITE = """
    @pytest.mark.parametrize("n", range(3))
    def test_many(snapshot, n): assert snapshot == os.environ.get("VALUE", "same")

    @pytest.mark.ci_needs(isolate=True)
    def test_alone(snapshot): assert snapshot == "same"

    def test_last(snapshot):
        trouble = os.environ.get("TROUBLE")
        if trouble == "crash": die()
        if trouble == "timeout": hang_in_native_code()
        if trouble == "crash once" and not noted("died"): note("died"); die()
        assert snapshot == "same"
        assert not noted("broken") or noted("mended")
"""
LIVE = ["test_alone", "test_last", "test_many[0]", "test_many[1]", "test_many[2]"]


def write_snapshots(project, module, names):
    entries = "".join(f"# name: {name}\n  'same'\n# ---\n" for name in names)
    return project.write_file(f"__snapshots__/{module}.ambr", f"# serializer version: 1\n{entries}")


def names_in(file):
    return re.findall(r"# name: (.*)", file.read_text())


@pytest.fixture
def snapshots(project, use):
    use("syrupy")
    project.write(
        test_suite=SUITE, test_other="def test_other(snapshot): assert snapshot == 'same'"
    )
    other = write_snapshots(project, "test_other", ["test_other"])
    yield write_snapshots(project, "test_suite", LIVE)
    assert names_in(other) == ["test_other"]


@pytest.mark.parametrize("mode", ["-n0", "-n2", "--ci-devices=0-1 --ci-widen"])
@needs_reports
def test_only_a_snapshot_of_no_case_is_unused(project, snapshots, mode):
    assert "6 snapshots passed" in project.record(*mode.split(), "-Werror").output
    write_snapshots(project, "test_suite", [*LIVE, "test_removed"])
    assert "1 unused snapshot deleted" in project.record(*mode.split(), "--snapshot-update").output
    assert names_in(snapshots) == LIVE


@needs_reports
def test_an_unused_snapshot_fails_a_run_with_an_isolated_case(project, snapshots):
    write_snapshots(project, "test_suite", [*LIVE, "test_removed"])
    assert "1 snapshot unused" in project.record(status=1).output


@pytest.mark.parametrize(
    ("trouble", "mode", "status"),
    [
        ("crash", "-n1", 1),
        ("timeout", "--ci-timeout=2", 1),
        ("crash once", "--ci-retries=1", 0),
        ("crash", "--ci-isolate", 1),
    ],
)
def test_a_death_costs_no_snapshot_old_or_new(project, snapshots, trouble, mode, status):
    project.env.update(TROUBLE=trouble, VALUE="new")
    assert "deleted" not in project.record(mode, "--snapshot-update", status=status).output
    assert names_in(snapshots) == LIVE
    assert snapshots.read_text().count("'new'") == 3


@pytest.mark.parametrize("selection", [["-k", "test_many"], []])
def test_a_shard_leaves_the_snapshots_of_the_others(project, snapshots, selection):
    project.record("--ci-shard=1/2", "--snapshot-update", *selection)
    assert names_in(snapshots) == LIVE


@pytest.mark.parametrize("again", ["--ci-resume", "--lf"])
def test_a_run_of_what_is_left_keeps_the_snapshots_of_the_rest(project, snapshots, again):
    project.note("broken")
    options = ("--ci-timeout=60", "--snapshot-update", "-k", "test", again)
    project.record(*options, status=1)
    project.note("mended")
    assert " 1 passed" in project.record(*options).output
    assert names_in(snapshots) == LIVE


def test_a_resumed_run_with_nothing_left_passes(project, use):
    use("syrupy")
    project.write(test_a="def test_a(): pass")
    project.record("--ci-resume")
    assert "0 cases to run" in project.record("--ci-resume").output
