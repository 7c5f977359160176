"""Every process that we start is a node to other plugins, with a number of its own."""

import pytest

from tests.harness import slow

pytestmark = pytest.mark.usefixtures("use")

NODES = """
    def pytest_configure_node(node): note("configured", id=node.gateway.id)
    def pytest_testnodeready(node): note("ready", id=node.gateway.id)
    def pytest_testnodedown(node): note("down", id=node.gateway.id, ran=node.workeroutput["ran"])

    RAN = []
    def pytest_runtest_call(item): RAN.append(item.name)
    def pytest_sessionfinish(session): getattr(session.config, "workeroutput", {})["ran"] = RAN
"""
# The lock is the process's until it dies, so a second process with the same number fails to start.
NUMBERS = """
    import fcntl
    if name := os.environ.get("PYTEST_XDIST_WORKER"):
        LOCK = open(f"{name}.lock", "w")
        fcntl.lockf(LOCK, fcntl.LOCK_EX | fcntl.LOCK_NB)
        count = int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
        mask = os.environ.get("CUDA_VISIBLE_DEVICES")
        note("process", number=int(name[2:]), count=count, mask=mask)

    @pytest.fixture(autouse=True)
    def case(tmp_path_factory): note("case", base=str(tmp_path_factory.getbasetemp()))
"""


def numbers(project):
    return sorted((each["number"], each["count"]) for each in project.notes("process"))


@pytest.mark.parametrize("mode", ["-n0", slow("-n2"), slow("--ci-devices=0-1")])
def test_a_one_shot_worker_is_announced_and_what_it_hands_back_arrives(project, mode):
    project.write(
        conftest=NODES, test_one="@pytest.mark.ci_needs(isolate=True)\ndef test_alone(): pass"
    )
    project.record(mode)
    configured, ready, down = (
        [each["id"] for each in project.notes(name)] for name in ("configured", "ready", "down")
    )
    assert sorted(set(configured)) == sorted(configured) == sorted(down)
    (used,) = (note for note in project.notes("down") if note["ran"])
    assert used["ran"] == ["test_alone"]
    assert used["id"] in ready


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["--ci-devices=0-1", "-n2"])
def test_a_replacement_takes_the_free_number_and_a_temporary_folder_of_its_own(project, mode):
    project.write(
        conftest=NUMBERS,
        test_cases="""
        @pytest.mark.parametrize("n", range(8))
        def test_case(n):
            if n == 0: die()
            wait_for("process", 3)
        """,
    )
    project.record(mode, status=1)
    assert len(numbers(project)) == 3
    assert set(numbers(project)) == {(0, 2), (1, 2)}
    cases = project.notes("case")
    assert len({each["base"] for each in cases}) == len({each["pid"] for each in cases})


@pytest.mark.slow
def test_a_process_for_several_devices_has_a_number_below_the_count(project):
    project.write(
        conftest=NUMBERS, test_two="@pytest.mark.ci_needs(devices=2)\ndef test_two(): pass"
    )
    project.record("--ci-devices=0-1")
    assert len(numbers(project)) > 2
    assert set(numbers(project)) == {(0, 2), (1, 2)}


@pytest.mark.slow
def test_the_count_is_raised_for_a_one_shot_worker_beside_a_waiting_worker(project):
    project.write(
        conftest=NUMBERS, test_one="@pytest.mark.ci_needs(isolate=True)\ndef test_alone(): pass"
    )
    project.record("-n1")
    assert numbers(project) == [(0, 1), (1, 2)]


@pytest.mark.slow
def test_the_count_includes_the_workers_without_a_device(project):
    project.write(conftest=NUMBERS, test_one="def test_one(): pass")
    project.record("--ci-devices=0", "--ci-cpu-workers=2")
    assert numbers(project)[0] == (0, 3)


@pytest.mark.slow
def test_the_collection_with_all_devices_leaves_the_low_numbers_to_the_workers(project):
    project.env["CUDA_VISIBLE_DEVICES"] = "0,1"
    project.write(conftest=NUMBERS, test_one="def test_one(): pass")
    project.record("--ci-devices=auto", "--ci-platform=cuda", "--ci-widen")
    seen = {
        (each["number"], each["count"], len(each["mask"].split(",")))
        for each in project.notes("process")
    }
    assert seen == {(0, 2, 1), (1, 2, 1), (2, 3, 2)}


@pytest.mark.slow
def test_a_name_that_the_user_has_chosen_stays(project):
    project.write(test_one="def test_one(worker_id): assert worker_id == 'mine'")
    project.record("--tx=popen//id=mine", "--dist=load")
