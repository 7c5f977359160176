import re
import shlex

import pytest

from pytest_ciresults import Hit, HitParameter, dump_hits, load_hits
from tests.harness import slow

HITS = """
    from pytest_ciresults import Hit, HitParameter
    def hits(*values):
        parameters = [HitParameter("param", False, 0.0, True, value) for value in values]
        return [Hit("n", 0, 6, 1, (parameter,)) for parameter in parameters]
"""


def hits(*values):
    return [
        Hit("n", 0, 6, 1, (HitParameter("param", False, 0.0, True, value),)) for value in values
    ]


@pytest.fixture
def project(project):
    project.write(made=HITS)
    return project


def golden(project, name, *values):
    path = project.path / "golden" / f"{name}_expected.json"
    dump_hits(hits(*values), path)
    return path


def suite(project, source, name="test_watch"):
    project.write(
        **{name: "    from made import hits\n" + re.sub(r"(?m)^        ", "    ", source)}
    )


FOUR_WAYS = """
        def test_same(golden_watchpoints): golden_watchpoints.check(hits(2.0, 1.0000001))
        def test_other(golden_watchpoints): golden_watchpoints.check(hits(1.5))
        class TestOps:
            @pytest.mark.parametrize("dtype", ["fp16"])
            def test_add(self, golden_watchpoints, dtype): golden_watchpoints.check(hits())
"""


@pytest.mark.parametrize("mode", ["-n0", slow("-n2")])
def test_the_report_then_the_update(project, mode):
    suite(project, FOUR_WAYS)
    same = golden(project, "same", 1.0, 2.0)
    other = golden(project, "other", 1.0)
    golden(project, "stale")
    before = same.stat().st_mtime_ns
    outcome = project.run(mode, "--golden-watchpoints")
    assert outcome.status == 1
    assert "1 matched, 1 differing, 1 missing, 1 unused" in outcome.output
    assert "unused: golden/stale_expected.json" in outcome.output

    outcome = project.run(mode, "--golden-update")
    assert outcome.status == 0
    assert "updated: golden/other_expected.json (1 changed, 0 matched)" in outcome.output
    assert "golden/TestOps.add-fp16_expected.json is now empty" in outcome.output
    assert load_hits(other) == hits(1.5)
    assert same.stat().st_mtime_ns == before
    assert len(list(other.parent.iterdir())) == 4


@pytest.mark.slow
def test_a_missing_golden_fails_with_a_command_that_works(project):
    suite(project, FOUR_WAYS)
    outcome = project.run("-k", "fp16")
    assert outcome.status == 1
    assert "there is no golden golden/TestOps.add-fp16_expected.json" in outcome.output
    command = re.search(r"run: pytest (.*)", outcome.output)[1]
    assert project.run(*shlex.split(command)).status == 0
    assert project.run("-k", "fp16").status == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("second", "arguments"),
    [
        ("def test_b(golden_watchpoints): die()", "-n1"),
        ("@pytest.mark.skip\n        def test_b(golden_watchpoints): pass", ""),
        (
            "def test_b(golden_watchpoints):\n"
            "            for n in 'yx': golden_watchpoints.check(hits(), name=n)",
            "",
        ),
    ],
    ids=["crash", "skip", "earlier check fails"],
)
def test_a_golden_is_not_called_unused_when_the_run_cannot_know(project, second, arguments):
    suite(project, "        def test_a(golden_watchpoints): golden_watchpoints.check(hits())")
    suite(project, f"        {second}", "test_zz")
    golden(project, "a")
    golden(project, "x")
    output = project.run(*arguments.split(), "--golden-watchpoints").output
    assert "1 matched" in output
    assert "unused: " not in output


@pytest.mark.slow
def test_the_tests_of_two_workers_cannot_claim_one_default_name(project):
    for name in ("test_one", "test_two"):
        suite(
            project,
            "        def test_twin(golden_watchpoints): golden_watchpoints.check(hits())",
            name,
        )
    suite(
        project,
        "        def test_twin(golden_watchpoints): golden_watchpoints.check(hits(), name='twin')",
        "test_3",
    )
    golden(project, "twin")
    outcome = project.run("-n2")
    assert outcome.status == 1
    assert "1 failed, 2 passed" in outcome.output
    assert "both claim golden/twin_expected.json" in outcome.output


@pytest.mark.slow
def test_two_tests_cannot_write_different_content(project):
    suite(
        project,
        """
        @pytest.mark.parametrize("value", [1.0, 2.0])
        def test_split(golden_watchpoints, value):
            golden_watchpoints.check(hits(value), name="split")
        @pytest.mark.parametrize("value", [1.0000001, 1.0])
        def test_close(golden_watchpoints, value):
            golden_watchpoints.check(hits(value), name="close")
        """,
    )
    split = golden(project, "split", 1.0)
    outcome = project.run("-n2", "--golden-update")
    assert outcome.status == 1
    assert load_hits(split) == hits(1.0)
    assert "would write different content" in outcome.output
    assert "1 failed, 3 passed" in outcome.output
    assert (project.path / "golden/close_expected.json").exists()


@pytest.mark.slow
def test_200_updates_on_4_workers_give_the_bytes_of_a_serial_one(project):
    suite(
        project,
        """
        @pytest.mark.parametrize("n", range(200))
        def test_many(golden_watchpoints, n):
            golden_watchpoints.check(hits(n / 7, float("nan"), float("-inf")))
        """,
    )
    written = []
    for mode in ("-n0", "-n4"):
        assert project.run(mode, "--golden-update", f"--golden-watchpoints=made{mode}").status == 0
        written.append(
            {path.name: path.read_bytes() for path in (project.path / f"made{mode}").iterdir()}
        )
    assert len(written[0]) == 200
    assert written[0] == written[1]


@pytest.mark.slow
def test_tolerances_env_types_hooks_and_misuse(project):
    project.ini("golden_rtol = 0.1")
    project.write(
        conftest="""
        def pytest_ciresults_environment(): return None, "ASCEND_ARM"
        def pytest_ciresults_normalize_hits(hits, golden_path):
            if golden_path.name == "hook_expected.json":
                return [hit for hit in hits if hit.parameters[0].actual_value > 0]
        """
    )
    suite(
        project,
        """
        def test_ini(golden_watchpoints): golden_watchpoints.check(hits(1.05), name="one")
        def test_call(golden_watchpoints): golden_watchpoints.check(hits(1.05), name="one", rtol=0)
        def test_hardware(golden_watchpoints): golden_watchpoints.check(hits(9.0))
        def test_hook(golden_watchpoints): golden_watchpoints.check(hits(1.0, -7.0))
        def test_path(golden_watchpoints):
            golden_watchpoints.check(HERE / "golden/one_expected.json", name="one")
        def test_one(golden_watchpoints):
            golden_watchpoints.check(hits(1.0))
            golden_watchpoints.check(hits(1.0))
        def test_broken(golden_watchpoints): golden_watchpoints.check(hits())
        """,
    )
    golden(project, "one", 1.0)
    golden(project, "hardware", 1.0)
    golden(project, "ASCEND_ARM/hardware", 9.0)
    golden(project, "hook", -1.0, 1.0)
    project.write_file("golden/broken_expected.json", "[")
    project.record(status=1)
    failed = [name for name, result in project.results().items() if result != "pass"]
    assert failed == ["test_call", "test_one", "test_broken"]
    assert "golden 1.0, actual 1.05" in project.message("test_call")
    assert "pass name=" in project.message("test_one")
    assert "broken_expected.json:1:2: broken JSON" in project.message("test_broken")


@pytest.mark.slow
def test_one_file_can_stand_for_the_golden(project):
    suite(project, "        def test_any(golden_watchpoints): golden_watchpoints.check(hits(3.0))")
    assert project.run(f"--golden-watchpoints={golden(project, 'picked', 3.0)}").status == 0


@pytest.mark.slow
def test_outputs_become_cases(project):
    golden(project, "same", 1.0)
    golden(project, "other", 1.0)
    golden(project, "alone")
    for name, value in [("same_actual", 1.0), ("other", 2.0), ("stray", 3.0)]:
        dump_hits(hits(value), project.path / "out" / f"{name}.json")
    flags = ["-n2", "--golden-watchpoints=golden", "--golden-actual=out"]
    project.record(*flags, status=1)
    assert project.results() == {"same": "pass", "other": "fail", "alone": "fail", "stray": "fail"}
    assert "golden 1.0, actual 2.0" in project.message("other")
    assert "alone_expected.json has no output" in project.message("alone")
    assert "there is no golden golden/stray_expected.json" in project.message("stray")
    project.record(*flags, "--golden-update", "-k", "not alone")
    assert load_hits(project.path / "golden/stray_expected.json") == hits(3.0)


@pytest.mark.slow
def test_an_update_does_not_accept_the_hits_of_a_known_bug(project):
    suite(
        project,
        "        @pytest.mark.xfail\n"
        "        def test_bug(golden_watchpoints): golden_watchpoints.check(hits(9.0))",
    )
    path = golden(project, "bug", 1.0)
    assert "run again with --runxfail" in project.run("--golden-update").output
    assert load_hits(path) == hits(1.0)
    project.run("--golden-update", "--runxfail")
    assert load_hits(path) == hits(9.0)


@pytest.mark.slow
def test_isolated_cases_update_goldens_in_a_new_folder_with_a_dot_in_its_name(project):
    suite(project, FOUR_WAYS)
    project.record(
        "--ci-isolate", "--golden-update", "--golden-watchpoints=gold.v2", "-k", "not fp16"
    )
    assert load_hits(project.path / "gold.v2/other_expected.json") == hits(1.5)
    assert len(list(project.path.glob("gold.v2/*"))) == 2


@pytest.mark.slow
def test_a_namesake_in_another_file_is_caught_in_a_separate_call(project):
    suite(
        project,
        "\n        def test_train(golden_watchpoints): golden_watchpoints.check(hits(1.0))",
        "test_bert",
    )
    assert project.run("--golden-update").status == 0
    suite(
        project,
        "\n        def test_train(golden_watchpoints): golden_watchpoints.check(hits(2.0))",
        "test_llama",
    )
    outcome = project.run("--golden-update", "test_llama.py")
    assert outcome.status == 1
    assert "in test_bert.py both claim" in outcome.output
    assert load_hits(project.path / "golden/train_expected.json") == hits(1.0)


@pytest.mark.slow
def test_other_hardware_can_get_a_golden_of_its_own(project):
    suite(project, "\n        def test_a(golden_watchpoints): golden_watchpoints.check(hits(2.0))")
    shared = golden(project, "a", 1.0)
    assert (
        project.run("--golden-update", "--golden-per-env-type", "--ci-env-type=GPU_X86_H100").status
        == 0
    )
    assert load_hits(shared) == hits(1.0)
    assert load_hits(shared.parent / "GPU_X86_H100" / shared.name) == hits(2.0)
    assert project.run("--ci-env-type=GPU_X86_H100").status == 0


def test_a_golden_that_lists_tensors_is_skipped(project, ciresults):
    folder = golden(project, "a", 1.0).parent
    (folder / "read_tensors_expected.json").write_text('[{"tensor_1": {"tensor_info": {}}}]')
    dump_hits(hits(1.0), project.path / "outputs/a.json")
    call = ciresults("compare", folder, project.path / "outputs")
    assert call.status == 0
    assert "read_tensors_expected.json: skipped, as it lists tensors" in call.errors


@pytest.mark.slow
def test_a_namesake_with_parameters_is_found_by_its_id(project):
    test = """
        @pytest.mark.parametrize("dtype", ["fp32"])
        def test_train(golden_watchpoints, dtype): golden_watchpoints.check(hits(2.0))
    """
    suite(project, test, "test_bert")
    suite(project, test, "test_llama")
    golden(project, "train-fp32", 1.0)
    outcome = project.run("--golden-update", "test_llama.py")
    assert outcome.status == 1
    assert "in test_bert.py both claim golden/train-fp32_expected.json" in outcome.output
