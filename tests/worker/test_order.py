"""An order that someone has asked for is kept."""

import json
import os

import pytest

from tests.harness import slow

GROUP = """
    @pytest.mark.dependency()
    def test_quick(): note("quick")
    {marker}
    @pytest.mark.dependency(depends=["test_quick"])
    def test_slow_and_broken(): note("slow"); time.sleep(0.3); assert False
    @pytest.mark.parametrize("n", range(4))
    def test_other(n): time.sleep(0.05)
"""
TWO_DEVICES = "--ci-devices=0-1"


def record_with_timings(project, nodeids, *arguments, status=0):
    """Each of these cases is known to take longer than the one before, so would go before it."""
    seconds = {nodeid: 1 + position for position, nodeid in enumerate(nodeids)}
    project.write_file("durations.json", json.dumps(seconds))
    outcome = project.record("--ci-history=durations.json", *arguments, status=status)
    assert "going on without it" not in outcome.output
    assert set(nodeids) <= {line["nodeid"] for line in project.journal("start")}
    return outcome


def began(project):
    return [row["Module"] for row in project.rows()]


@pytest.mark.slow
def test_one_worker_keeps_pytests_order_whatever_the_timings_say(project):
    project.write(test_order="def test_short(): pass\ndef test_long(): pass")
    nodeids = ["test_order.py::test_short", "test_order.py::test_long"]
    record_with_timings(project, nodeids, "--ci-devices=0")
    assert began(project) == ["test_short", "test_long"]


@pytest.mark.parametrize(
    "marker",
    [
        pytest.param("", id="warm"),
        slow("@pytest.mark.ci_needs(devices=2)", id="two devices"),
        slow("@pytest.mark.ci_needs(isolate=True)", id="isolated"),
    ],
)
def test_a_case_runs_after_and_beside_the_one_that_it_depends_on(project, marker):
    project.plugins = ["dependency"]
    project.write(test_group=GROUP.format(marker=marker))
    nodeids = ["test_group.py::test_quick", "test_group.py::test_slow_and_broken"]
    record_with_timings(project, nodeids, TWO_DEVICES, status=1)
    assert project.results()["test_slow_and_broken"] == "fail"


@pytest.mark.slow
def test_isolation_that_would_hide_a_dependent_case_is_an_error(project):
    project.plugins = ["dependency"]
    project.write(test_group=GROUP.format(marker="@pytest.mark.ci_needs(isolate=True)"))
    assert "pytest-dependency cannot see" in project.record("-n0", status=1).output
    assert project.results()["test_slow_and_broken"] == "error"


@pytest.mark.slow
def test_a_comment_that_names_pytest_dependency_ties_nothing(project):
    project.plugins = ["dependency"]
    project.write(
        test_a="# unlike pytest_dependency\ndef test_flaky(): note('try'); assert noted('try') > 1"
    )
    project.record("--ci-devices=0", "--ci-retries=1")


@pytest.mark.slow
def test_dependencies_across_files_and_at_run_time_hold(project):
    project.plugins = ["dependency"]
    project.write(
        test_a="@pytest.mark.dependency(name='built', scope='session')\ndef test_build(): pass",
        test_b="""
        @pytest.mark.dependency(depends=["built"], scope="session")
        def test_use(): pass
        """,
        test_c="""
        @pytest.mark.dependency()
        def test_first(): pass
        def test_second(request):
            from pytest_dependency import depends
            depends(request, ["test_first"])
        """,
    )
    nodeids = [
        "test_a.py::test_build",
        "test_b.py::test_use",
        "test_c.py::test_first",
        "test_c.py::test_second",
    ]
    record_with_timings(project, nodeids, TWO_DEVICES)
    assert set(project.results().values()) == {"pass"}


@pytest.mark.slow
def test_order_marks_hold_in_one_worker(project):
    project.plugins = ["pytest_order"]
    project.write(
        test_a="""
        @pytest.mark.order(2)
        def test_second(): note("position", n=2)
        @pytest.mark.order(after="test_b.py::TestB::test_before")
        def test_after(): note("relative", n=2)
        """,
        test_b="""
        @pytest.mark.order(1)
        def test_first(): note("position", n=1)
        class TestB:
            def test_before(self): note("relative", n=1)
        """,
    )
    nodeids = [
        "test_b.py::test_first",
        "test_b.py::TestB::test_before",
        "test_a.py::test_after",
        "test_a.py::test_second",
    ]
    outcome = record_with_timings(project, nodeids, TWO_DEVICES)
    assert "other cases run beside them" in outcome.output
    for kind in ("position", "relative"):
        assert [note["n"] for note in project.notes(kind)] == [1, 2]
        assert len({note["pid"] for note in project.notes(kind)}) == 1


@pytest.mark.slow
def test_an_order_that_we_cannot_know_the_reason_for_gets_one_line(project):
    project.write(test_two="def test_a(): pass\ndef test_b(): pass")
    assert "has changed the order" not in project.record(TWO_DEVICES).output
    project.write(conftest="def pytest_collection_modifyitems(items): items.reverse()")
    assert project.record(TWO_DEVICES).output.count("has changed the order") == 1
    assert "has changed the order" not in project.record("--ci-devices=0").output


LONG_ONES = "@pytest.mark.parametrize('n', range(4))\ndef test_long(n): time.sleep(0.15)\n"


@pytest.mark.slow
def test_failed_first_goes_before_longest_first(project):
    project.write(test_some=LONG_ONES + "def test_bad(): assert False")
    project.record(TWO_DEVICES, status=1)
    project.record(TWO_DEVICES, "--ff", status=1)
    assert "test_bad" in began(project)[:2]


@pytest.mark.slow
def test_new_first_knows_what_an_earlier_run_with_workers_has_seen(project):
    project.write(test_some=LONG_ONES)
    project.record(TWO_DEVICES)
    project.write(test_added="def test_new(): pass")
    os.utime(project.path / "test_added.py", (0, 0))  # by age alone it would come last
    project.record(TWO_DEVICES, "--nf")
    assert "test_new" in began(project)[:2]


@pytest.mark.slow
def test_stepwise_stops_at_the_first_failure_and_goes_on_from_it(project):
    project.write(
        test_steps="""
        @pytest.mark.parametrize("n", range(6))
        def test_step(n): assert n != 2 or noted("fixed")
        """
    )
    nodeids = [f"test_steps.py::test_step[{n}]" for n in range(3)]
    record_with_timings(project, nodeids, TWO_DEVICES, "--sw", status=2)
    assert began(project) == [f"test_step[{n}]" for n in range(3)]
    project.note("fixed")
    nodeids = [f"test_steps.py::test_step[{n}]" for n in range(2, 6)]
    record_with_timings(project, nodeids, TWO_DEVICES, "--sw")
    assert began(project) == [f"test_step[{n}]" for n in range(2, 6)]


@pytest.mark.slow
@pytest.mark.parametrize(("dist", "units"), [("loadfile", 2), ("loadscope", 4), ("loadgroup", 1)])
def test_a_dist_mode_names_the_unit_and_cases_on_several_devices_still_run(project, dist, units):
    source = """
        pytestmark = pytest.mark.xdist_group("all")
        def tell(unit, n): note("case", unit=unit, n=n); time.sleep(0.02 * n)
        @pytest.mark.parametrize("n", range(3))
        def test_loose(n): tell(UNIT(__name__, "loose"), n)
        class TestClass:
            @pytest.mark.parametrize("n", range(3, 6))
            def test_method(self, n): tell(UNIT(__name__, "class"), n)
        @pytest.mark.ci_needs(devices=2)
        def test_wide(ci_device): assert len(ci_device.ids) == 2
    """
    unit = {"loadfile": "file", "loadscope": "file + scope", "loadgroup": "'all'"}[dist]
    project.write(
        **dict.fromkeys(["test_a", "test_b"], source + f"    UNIT = lambda file, scope: {unit}")
    )
    names = [f"test_loose[{n}]" for n in range(3)]
    names += [f"TestClass::test_method[{n}]" for n in range(3, 6)]
    nodeids = [f"{file}::{name}" for file in ("test_a.py", "test_b.py") for name in names]
    record_with_timings(project, nodeids, TWO_DEVICES, f"--dist={dist}")
    wide = [row["Device ID"] for row in project.rows() if row["Module"] == "test_wide"]
    assert wide == ["0+1", "0+1"]
    notes = project.notes("case")
    assert len({note["unit"] for note in notes}) == units
    assert len({(note["unit"], note["pid"]) for note in notes}) == units
    for name in {note["unit"] for note in notes}:
        numbers = [note["n"] for note in notes if note["unit"] == name]
        assert numbers in ([0, 1, 2], [3, 4, 5], [*range(6)], [*range(6)] * 2)


@pytest.mark.slow
def test_an_ordered_case_on_several_devices_takes_those_before_it_along(project):
    project.plugins = ["pytest_order"]
    project.write(
        test_wide="""
        def test_prepare(): note("prepared")
        @pytest.mark.order(after="test_prepare")
        @pytest.mark.allcards
        def test_use(): assert noted("prepared")
        """
    )
    project.record(TWO_DEVICES)
    assert project.column("Device ID") == {"test_prepare": "0+1", "test_use": "0+1"}


@pytest.mark.slow
def test_stepwise_passes_over_no_case_for_one_on_several_devices(project):
    project.write(
        test_steps="""
        def test_first(): assert False
        @pytest.mark.allcards
        def test_wide(): assert False
        """
    )
    project.record(TWO_DEVICES, "--sw", status=2)
    assert began(project) == ["test_first"]


@pytest.mark.slow
def test_a_crash_in_a_dependency_group_is_not_rerun_into_a_skip(project):
    project.plugins = ["dependency", "rerunfailures"]
    project.write(test_group=GROUP.format(marker="").replace('note("slow")', "die()"))
    project.record(TWO_DEVICES, "--reruns=1", status=1)
    assert project.results()["test_slow_and_broken"] == "crash"


@pytest.mark.slow
def test_a_dependency_elsewhere_in_the_file_does_not_cost_a_case_its_isolation(project):
    project.plugins = ["dependency"]
    alone = "    @pytest.mark.ci_needs(isolate=True)\n    @pytest.mark.parametrize('n', range(2))\n"
    project.write(
        test_group=GROUP.format(marker="") + alone + "    def test_alone(n): note('alone')"
    )
    project.record(TWO_DEVICES, "--dist=loadfile", status=1)
    assert len({note["pid"] for note in project.notes("alone|quick")}) == 3


@pytest.mark.slow
def test_shards_keep_a_dependency_group_whole_even_if_it_needs_a_fresh_process(project):
    project.plugins = ["dependency"]
    project.write(test_group=GROUP.format(marker="@pytest.mark.ci_needs(devices=2)"))
    results = {}
    for part in (1, 2):
        project.run(TWO_DEVICES, f"--ci-shard={part}/2", "--ci-csv=out.csv", "-k", "not other")
        results.update(project.results())
    assert results == {"test_quick": "pass", "test_slow_and_broken": "fail"}
