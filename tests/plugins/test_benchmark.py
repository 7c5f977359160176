"""pytest-benchmark measures in the workers that the user did not ask for."""

import json

import pytest

pytestmark = pytest.mark.slow

# The clock is the suite's own, so a busy machine changes no result.
SUITE = """
    NOW = [0.0]
    def clock(): NOW[0] += 1e-7; return NOW[0]
    def work(): NOW[0] += float(os.environ["SECONDS"])
    pytestmark = pytest.mark.benchmark(timer=clock)

    @pytest.mark.parametrize("thing", [object()])
    def test_warm(benchmark, thing):
        benchmark.extra_info["size"] = 3
        benchmark.pedantic(work, rounds=4)

    @pytest.mark.ci_needs(isolate=True)
    def test_alone(benchmark): benchmark.pedantic(work, rounds=4, iterations=2)
"""


@pytest.fixture(autouse=True)
def suite(project, use):
    use("benchmark")
    # The plugin's own description of the machine takes a second.
    project.write(
        test_suite=SUITE, conftest="def pytest_benchmark_generate_machine_info(): return {}"
    )
    project.env["SECONDS"] = "1"


def measured(file):
    benchmarks = json.loads(file.read_text())["benchmarks"]
    return sorted(
        (each["name"], each["extra_info"], each["stats"]["rounds"], round(each["stats"]["mean"]))
        for each in benchmarks
    )


@pytest.mark.parametrize("mode", ["--ci-timeout=60", "-n0", "--ci-devices=0-1"])
def test_results_are_saved_and_slower_code_fails(project, mode):
    options = (
        "--benchmark-only",
        "--benchmark-save=base",
        "--benchmark-json=all.json",
        "--benchmark-cprofile=tottime",
    )
    output = project.record(mode, *options).output
    assert output.count("benchmark: 2 tests") == 1
    assert output.count("(work)") == 2
    (saved,) = project.path.glob(".benchmarks/*/*.json")
    assert (
        measured(saved)
        == measured(project.path / "all.json")
        == [("test_alone", {}, 4, 1), ("test_warm[thing0]", {"size": 3}, 4, 1)]
    )
    project.env["SECONDS"] = "19"
    output = project.record(
        mode, "--benchmark-compare", "--benchmark-compare-fail=mean:50%", status=1
    ).output
    assert output.count("has failed PercentageRegressionCheck") == 2


def test_a_retried_case_counts_once_and_a_later_crash_loses_nothing(project):
    project.write(
        test_then="""
        def test_flaky(benchmark): benchmark.pedantic(int); note("tried"); assert noted("tried") > 1
        def test_dies(): die()
        """
    )
    project.record("--ci-retries=1", "--benchmark-json=all.json", status=1)
    assert [each[0] for each in measured(project.path / "all.json")] == [
        "test_alone",
        "test_flaky",
        "test_warm[thing0]",
    ]


def test_the_workers_of_n_measure_nothing_as_under_xdist(project):
    assert "benchmark: 2 tests" not in project.record("-n1").output
