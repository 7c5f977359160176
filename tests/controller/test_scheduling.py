"""Order, history, fixtures and shards, in real runs."""

import json

import pytest

from pytest_ciresults.results.csv.layout import HEADER
from tests.harness import validator

THREE = """
    def test_short(): time.sleep(0.04)
    def test_long(): time.sleep(0.3)
    def test_middle(): time.sleep(0.15)
"""


def history(project, name="history.csv", stem="test_order", **seconds):
    day = "2025-01-07 00:00:00"
    rows = [
        f"1_1_1_1,ASCEND,0,{stem},{test},{n},pass,{cost:.3f},{day},{day},\n"
        for n, (test, cost) in enumerate(seconds.items())
    ]
    return project.write_file(name, HEADER + "".join(rows))


def test_history_orders_the_run_even_from_the_file_that_it_overwrites(project):
    project.write(test_order=THREE)
    history(project, "out.csv", test_short=90, test_long=10, test_middle=50, test_deleted=70)
    outcome = project.record("-n2", "--ci-history=out.csv", "--ci-history=not/yet")
    assert list(project.results())[-1] == "test_long"
    assert "no history at" in outcome.output


@pytest.mark.slow
def test_the_cache_orders_a_second_run_and_survives_partial_runs_and_damage(project):
    project.write(test_order=THREE)
    project.record("--ci-devices=0")
    project.record("--ci-devices=0", "-k", "short")
    project.record("--ci-devices=0-1")
    assert list(project.results())[-1] == "test_short"
    (cache,) = project.path.glob(".pytest_cache/**/timings.json")
    validator("timings").validate(json.loads(cache.read_text()))
    cache.write_text('{"version": 1, "env_types": {"x": {"cases": {"a": "soon"}}}}')
    project.record("--ci-devices=0")


@pytest.mark.slow
def test_a_history_that_is_no_result_file_is_a_usage_error(project):
    project.write_file("other.csv", "a,b\n1,2\n")
    outcome = project.run("--ci-history=other.csv")
    assert outcome.status == 4
    assert "other.csv:1:1: not a result file" in outcome.output


def test_no_case_waits_behind_one_that_holds_the_gil(project):
    project.write(
        test_batch="""
        def test_blocks():
            # The shell returns once all the others have run, and until then no Python runs here.
            command = f"until [ -e {HERE}/done ]; do /bin/sleep 0.02; done"
            ctypes.PyDLL(None).system(command.encode())
        @pytest.mark.parametrize("n", range(30))
        def test_quick(n):
            note("quick")
            if noted("quick") == 30: (HERE / "done").touch()
        """
    )
    project.record("--ci-devices=0-1")
    assert len(project.results()) == len(project.notes()) + 1 == 31


@pytest.mark.slow
def test_fixtures_and_their_failures_fall_as_in_a_serial_run_of_each_worker(project):
    project.write(
        conftest="""
        @pytest.fixture(scope="session", autouse=True)
        def session():
            note("session")
            yield
            raise RuntimeError("session teardown")
        @pytest.fixture(scope="module", autouse=True)
        def module():
            time.sleep(0.02)
            yield
            raise RuntimeError("module teardown")
        def pytest_runtest_teardown(item, nextitem): note("next", next=nextitem and nextitem.name)
        """,
        test_a="def test_a1(): pass\ndef test_a2(): pass\ndef test_a3(): pass",
        test_b="def test_b1(): pass",
    )
    project.record(
        "--ci-devices=0",
        *["test_a.py::test_a1", "test_a.py::test_a2", "test_b.py", "test_a.py::test_a3"],
        status=1,
    )
    assert project.results() == {
        "test_a1": "pass",
        "test_a2": "error",
        "test_b1": "error",
        "test_a3": "error",
    }
    assert len(project.notes("session")) == 1
    assert [note["next"] for note in project.notes("next")] == [
        "test_a2",
        "test_b1",
        "test_a3",
        None,
    ]
    assert project.ending("test_b1")["module_fixture_seconds"] >= 0.02


@pytest.mark.slow
def test_a_group_stays_in_one_worker(project):
    source = """
        @pytest.mark.xdist_group("db")
        @pytest.mark.parametrize("n", range(4))
        def test_{}(n): note("db")
        """
    project.write(test_a=source.format("a"), test_b=source.format("b"))
    project.record("--ci-devices=0-1")
    assert len({note["pid"] for note in project.notes()}) == 1


@pytest.mark.slow
def test_last_failed_runs_only_the_failure(project):
    project.write(test_some="def test_good(): pass\ndef test_bad(): assert False")
    project.record("--ci-devices=0", status=1)
    project.record("--ci-devices=0", "--lf", status=1)
    assert project.results() == {"test_bad": "fail"}


@pytest.mark.parametrize(
    ("source", "status", "text"),
    [
        pytest.param(
            "@pytest.mark.parametrize('n', [os.getpid()])\ndef test_differs(n): pass",
            1,
            "Different tests",
            id="collections differ",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "def test_exits(): pytest.exit('enough', returncode=0)\ndef test_never(): pass",
            2,
            "before its cases did: enough",
            id="pytest.exit",
        ),
        pytest.param(
            "def test_interrupts(): raise KeyboardInterrupt",
            2,
            "keyboard-interrupt",
            id="KeyboardInterrupt",
            marks=pytest.mark.slow,
        ),
        pytest.param("", 5, "no tests ran", id="no tests", marks=pytest.mark.slow),
    ],
)
def test_odd_endings_do_not_hang(project, source, status, text):
    project.write(test_odd=source)
    assert text in project.record("--ci-devices=0-1", status=status).output


def test_shards_are_disjoint_complete_and_balanced_whatever_the_cache_says(project):
    project.write(test_order=THREE)
    history(project, test_short=90, test_long=40, test_middle=50)
    parts = []
    digests = set()
    for part, mode in [(1, "-n0"), (2, "--ci-devices=0")]:
        project.record(f"--ci-shard={part}/2", "--ci-history=history.csv", mode)
        parts.append(sorted(project.results()))
        shard = project.journal("selected")[0]["shard"]
        digests.add(shard.pop("digest"))
        assert shard == {"part": part, "parts": 2}
    assert parts == [["test_short"], ["test_long", "test_middle"]]
    assert len(digests) == 1
    project.record("--ci-shard=5/5")
    assert project.rows() == []


@pytest.mark.slow
def test_last_failed_does_not_move_a_case_to_another_shard(project):
    project.write(
        test_four="@pytest.mark.parametrize('n', range(4))\ndef test_case(n): assert n > 1"
    )
    project.record("--ci-shard=2/2", status=1)
    failed = [name for name, result in project.results().items() if result == "fail"]
    project.record("--ci-shard=2/2", "--lf", status=1)
    assert list(project.results()) == failed


@pytest.mark.parametrize(
    ("dist", "first"), [("load", "pass"), pytest.param("loadfile", "crash", marks=pytest.mark.slow)]
)
def test_cases_that_xdist_sends_to_a_worker_that_has_just_died_are_not_lost(project, dist, first):
    """loadfile cannot take back the case that xdist blames."""
    project.write(
        conftest="""
        def pytest_xdist_node_collection_finished(node):
            if node.gateway.id == "gw0":
                os.kill(int(pathlib.Path("pid").read_text()), signal.SIGKILL)
                node.gateway.join()
        """,
        test_a="""
        pathlib.Path("pid").write_text(str(os.getpid()))
        def test_one(): pass
        def test_two(): pass
        """,
    )
    project.record("-n1", f"--dist={dist}", status=1 if first == "crash" else 0)
    assert project.results() == {"test_one": first, "test_two": "pass"}


@pytest.mark.slow
def test_a_session_that_a_test_runs_in_its_own_process_keeps_its_fixtures(project):
    project.write(
        test_a="""
        pytest_plugins = "pytester"
        INNER = '\\n'.join([
            "import pytest",
            "@pytest.fixture(scope='module')",
            "def seen(): return []",
            "def test_1(seen): seen.append(1)",
            "def test_2(seen): assert seen",
        ])
        def test_outer(pytester):
            pytester.makepyfile(INNER)
            pytester.runpytest_inprocess().assert_outcomes(passed=2)
        """
    )
    project.record("--ci-devices=0")
