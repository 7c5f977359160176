import json
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
import xmlschema

from pytest_ciresults.results.records import RESULTS
from tests.harness import SHARED, needs_shared
from tests.made import case, write_run


@pytest.fixture
def exported(ciresults):
    every = [case(f"TestOps::test_{result}[<a::b>&\x00]", result, 1.5, "1", "]]> \x1b") for result in RESULTS]
    write_run(Path("out.csv"), *every, case("flaky", device="0+1", retried=True), ci={"sha": "abc"}, status=None)
    for kind in ("junit", "ctrf"):
        assert ciresults("export", "out.csv", "--to", kind, "-o", kind).status == 0


def test_junit_has_a_suite_per_device_and_shows_an_unfinished_run(exported):
    root = ElementTree.parse("junit").getroot()
    assert [root.get(key) for key in ("tests", "failures", "errors")] == ["11", "1", "5"]
    assert [each.get("value") for each in root.iterfind(".//property[@name='device']")] == ["1", "0+1"]
    first = root.find(".//testcase")
    assert (first.get("classname"), first.get("name")) == ("tests.test_a.TestOps", r"test_pass[<a::b>&\x00]")
    assert root.find(".//failure").text == r"]]> \x1b"


def test_ctrf_keeps_devices_and_our_own_results(exported):
    results = json.loads(Path("ctrf").read_text())["results"]
    assert [results["summary"][key] for key in ("tests", "passed", "failed", "skipped", "flaky")] == [11, 3, 6, 2, 1]
    assert [test.get("rawStatus") for test in results["tests"]] == [*RESULTS, "pass", None]
    assert (results["tests"][9]["device"], results["tests"][0]["duration"]) == ("0+1", 1500)


@needs_shared
def test_both_are_valid_against_the_published_schemas(exported, ciresults):
    for _ in range(2):
        xmlschema.validate("junit", SHARED / "public/junit-10.xsd")
        jsonschema.validate(
            json.loads(Path("ctrf").read_text()), json.loads((SHARED / "public/ctrf.schema.json").read_text())
        )
        for kind in ("junit", "ctrf"):
            ciresults("export", SHARED / "public/ascend910b_level0.csv", "--to", kind, "-o", kind)


def test_an_export_never_overwrites_results(exported, ciresults):
    assert ciresults("export", "out.csv", "--to=junit", "-o", "out.csv").status == 2
