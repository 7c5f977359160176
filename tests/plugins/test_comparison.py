"""One suite under many plugins at once. Their files must agree with plain pytest's."""

import csv
import json
import re
import sys
from html import unescape
from xml.etree import ElementTree

import pytest

pytestmark = pytest.mark.slow

PLUGINS = """
    allure_pytest anyio asyncio base_url check ctrf custom_exit_code dependency django env faker
    flaky html html_fixtures hypothesispytest inline_snapshot instafail metadata playwright
    pytest-bdd pytest-datadir pytest-durations pytest-md-report pytest-split pytest_cov pytest_httpx
    pytest_jsonreport pytest_mock pytest_order pytest_reportlog randomly regressions repeat
    requests_mock rerunfailures socket sugar syrupy timeout benchmark pytest_csv
"""
OPTIONS = """
    --junitxml=out/junit.xml --log-file=out/log.txt --log-file-level=INFO --basetemp=base
    --cache-clear --alluredir=out/allure --clean-alluredir --html=out/report.html --json-report
    --json-report-file=out/report.json --report-log=out/log.jsonl --ctrf=out/ctrf.json --md-report
    --md-report-output=out/report.md --store-durations --durations-path=out/durations.json
    --output=out/playwright --regression-artifacts=out/regressions --cucumberjson=out/cucumber.json
    --cov=product --cov-report=json:out/coverage.json --snapshot-update
    --base-url=http://127.0.0.1:1 --instafail --timeout=80 --randomly-dont-reorganize --ds=settings
    --csv=out/cases.csv
"""
CONFTEST = """
    import logging, product

    @pytest.fixture(autouse=True)
    def leave_traces(request, tmp_path, cache):
        name = request.node.originalname
        logging.getLogger("suite").info(f"began {name}")
        (tmp_path / f"{name}.trace").touch()
        cache.set(f"traces/{name}", 1)
        pathlib.Path("out/playwright", name).mkdir(parents=True, exist_ok=True)
"""
SUITE = """
    import httpx, inline_snapshot, requests, product
    from hypothesis import given, settings, strategies
    from pytest_bdd import given as given_that, scenario

    @pytest.mark.asyncio
    async def test_asyncio(): product.first()

    def test_fixtures(
        mocker, faker, httpx_mock, requests_mock, base_url, check, snapshot, pytestconfig
    ):
        note("seed", seed=pytestconfig.getoption("randomly_seed"))
        httpx_mock.add_response()
        requests_mock.get(base_url)
        check.equal(httpx.get(base_url).status_code, requests.get(base_url).status_code)
        assert snapshot == os.environ["FROM_INI"] == inline_snapshot.snapshot("set")

    @settings(max_examples=3, database=None, deadline=None)
    @given(strategies.integers())
    def test_hypothesis(number): pass

    @given_that("a step")
    def step(): pass

    @scenario("one.feature", "One")
    def test_bdd(): pass

    def test_regression(data_regression): data_regression.check({"value": 1})

    def test_trouble():
        note("trouble")
        kind = os.environ.get("TROUBLE")
        if kind == "timeout": hang_in_native_code()
        if kind == "crash" or (kind == "crash once" and noted("trouble") == 1): die()
        assert kind != "failure"

    def test_flaky():
        note("flaky")
        assert noted("flaky") > 1 or os.environ.get("TROUBLE") != "crash once"

    @pytest.mark.ci_needs(isolate=True)
    @pytest.mark.django_db
    def test_alone(snapshot, pytestconfig, benchmark):
        note("seed", seed=pytestconfig.getoption("randomly_seed"))
        product.query()
        assert snapshot == benchmark.pedantic(int) + product.alone()

    @pytest.mark.django_db
    def test_django(): product.query()

    def test_regression_later(data_regression): data_regression.check({"value": 2})

    @pytest.mark.skip
    def test_skips(): pass
"""
PRODUCT = """
def first():
    return 1
def alone():
    return 2
def query():
    from django.db import connection
    connection.cursor().execute("select 1")
def never():
    return 3
"""
SETTINGS = """
DATABASES = {
    "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db", "TEST": {"NAME": "test_db"}}
}
"""
NAMES = re.findall(r"def (test_\w+)", SUITE)
RAN = set(NAMES) - {"test_skips"}


@pytest.fixture
def suite(project, use):
    use(*PLUGINS.split())
    project.write(conftest=CONFTEST, test_suite=SUITE)
    project.write_file("product.py", PRODUCT)
    project.write_file("settings.py", SETTINGS)
    project.write_file("one.feature", "Feature: All\n  Scenario: One\n    Given a step\n")
    project.write_file("test_suite/test_regression.yml", "value: 0\n")
    project.write_file("test_suite/test_regression_later.yml", "value: 0\n")
    project.ini("env = FROM_INI=set", "asyncio_default_fixture_loop_scope = function")
    for stale in (
        "out/allure/old-result.json",
        "out/playwright/old/trace.zip",
        ".pytest_cache/v/traces/old",
    ):
        project.write_file(stale, "{}")
    project.write_file("out/log.txt", "began test_old\n")


def name_of(nodeid):
    return nodeid.split("::")[1]


def verdicts(out):
    """By reporter, each case's name and outcome. A list shows a case that is there twice."""

    def load(name):
        return json.loads((out / name).read_text())

    junit = ElementTree.parse(out / "junit.xml").iter("testcase")
    tags = {"failure": "failed", "skipped": "skipped", "error": "error"}
    page = json.loads(
        unescape(re.search(r'data-jsonblob="(.*?)"', (out / "report.html").read_text())[1])
    )
    log = [json.loads(line) for line in (out / "log.jsonl").read_text().splitlines()]
    log = [each for each in log if each["$report_type"] == "TestReport"]
    rows = list(csv.DictReader((out / "cases.csv").read_text().splitlines()))
    # Allure shows the latest of the results that share a history.
    attempts = sorted(map(load, out.glob("allure/*-result.json")), key=lambda each: each["stop"])
    allure = {each.get("historyId"): each for each in attempts}.values()
    found = {
        "junitxml": [
            (case.get("name"), next((tags[x.tag] for x in case if x.tag in tags), "passed"))
            for case in junit
        ],
        "html": [
            (name_of(key), row["result"].lower())
            for key, shown in page["tests"].items()
            for row in shown
        ],
        "json-report": [
            (name_of(each["nodeid"]), each.get("call", each)["outcome"])
            for each in load("report.json")["tests"]
        ],
        "reportlog": [
            (name_of(each["nodeid"]), each["outcome"])
            for each in log
            if each["when"] == "call" or each["outcome"] != "passed"
        ],
        "csv": [(name_of(row["id"]), row["status"]) for row in rows],
        "ctrf": [
            (name_of(each["name"]), each["status"])
            for each in load("ctrf.json")["results"]["tests"]
        ],
        "allure": [(each["name"], each["status"].replace("broken", "failed")) for each in allure],
    }
    return {reporter: sorted(cases) for reporter, cases in found.items()}


@pytest.mark.parametrize(
    ("mode", "trouble"),
    [
        ("--ci-devices=0-1 --ci-widen", "crash"),
        ("", "failure"),
        ("-n2", "failure"),
        ("--ci-csv=out.csv", "failure"),
        ("--ci-timeout=8", "timeout"),
        ("--ci-retries=1", "crash once"),
        ("--ci-devices=0 --ci-restart-on-failure", "failure"),
    ],
)
def test_every_plugin_has_the_whole_run(project, suite, mode, trouble):
    """The runs without our options show that the expectations are plain pytest's and xdist's."""
    project.env["TROUBLE"] = trouble
    outcome = project.run(*OPTIONS.split(), *mode.split())
    out = project.path / "out"
    failed = {"test_regression", "test_regression_later"}
    if trouble != "crash once":
        failed.add("test_trouble")
    outcomes = dict.fromkeys(NAMES, "skipped")
    outcomes.update(dict.fromkeys(RAN, "passed"))
    outcomes.update(dict.fromkeys(failed, "failed"))
    expected = sorted(outcomes.items())
    found = verdicts(out)
    assert outcome.status == 1
    assert found == dict.fromkeys(found, expected)
    assert f"{len(failed)} failed, {len(RAN - failed)} passed, 1 skipped" in outcome.output
    assert "failed the session" not in outcome.output
    last_failed = json.loads((project.path / ".pytest_cache/v/cache/lastfailed").read_text())
    assert set(map(name_of, last_failed)) == failed
    assert set(map(name_of, json.loads((out / "durations.json").read_text()))) == set(NAMES)
    totals = (out / "report.md").read_text().splitlines()[-1]
    assert re.findall(r"\d+", totals)[-1] == str(len(NAMES))
    coverage = json.loads((out / "coverage.json").read_text())
    assert coverage["files"]["product.py"]["missing_lines"] == [10]
    assert (project.path / "__snapshots__/test_suite.ambr").read_text().count("# name:") == 2
    indexes = [json.loads(each.read_text()) for each in out.glob("regressions/index-*.json")]
    assert len({entry["nodeid"] for each in indexes for entry in each["entries"]}) == 2
    assert len({each["seed"] for each in project.notes("seed")}) == 1
    assert {each.stem for each in project.path.glob("base/**/*.trace")} == RAN
    if mode != "-n2":  # xdist's own workers wipe each other's files, and drop a scenario's steps
        assert len(json.loads((out / "cucumber.json").read_text())) == 1
        assert {each.name for each in project.path.glob(".pytest_cache/v/traces/*")} == RAN
        assert {each.name for each in out.glob("playwright/*")} == RAN
        assert set(re.findall(r"began (\w+)", (out / "log.txt").read_text())) == RAN


def test_every_part_of_another_plugin_that_we_use_is_there_today(project, use):
    """In a process of its own, as pytest-csv cannot be imported under --strict-markers."""
    use(*PLUGINS.split())
    code = "from pytest_ciresults.compat import table; exit(table.complaint(*table.PluginUse))"
    assert project.finish(project.spawn(sys.executable, "-c", code)).status == 0
