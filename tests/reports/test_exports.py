import json
import re
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
import xmlschema

from pytest_ciresults.results.records import RESULTS, Shard
from tests.harness import SHARED, needs_shared
from tests.made import case, write_run


@pytest.fixture
def exported(ciresults):
    every = [
        case(f"TestOps::test_{result}[<a::b>&\x00]", result, 1.5, "1", "]]> \x1b")
        for result in RESULTS
    ]
    write_run(
        Path("out.csv"),
        *every,
        case("flaky", device="0+1", retried=True),
        ci={"sha": "abc"},
        status=None,
    )
    for kind in ("junit", "ctrf"):
        assert ciresults("export", "out.csv", "--to", kind, "-o", kind).status == 0


def test_junit_has_a_suite_per_device_and_shows_an_unfinished_run(exported):
    root = ElementTree.parse("junit").getroot()
    assert [root.get(key) for key in ("tests", "failures", "errors")] == ["11", "1", "5"]
    assert [each.get("value") for each in root.iterfind(".//property[@name='device']")] == [
        "1",
        "0+1",
    ]
    first = root.find(".//testcase")
    assert first.get("classname") == "tests.test_a.TestOps"
    assert first.get("name") == r"test_pass[<a::b>&\x00]"
    assert root.find(".//failure").text == r"]]> \x1b"


def test_ctrf_keeps_devices_and_our_own_results(exported):
    results = json.loads(Path("ctrf").read_text())["results"]
    assert [
        results["summary"][key] for key in ("tests", "passed", "failed", "skipped", "flaky")
    ] == [11, 3, 6, 2, 1]
    assert [test.get("rawStatus") for test in results["tests"]] == [*RESULTS, "pass", None]
    assert results["tests"][9]["device"] == "0+1"
    assert results["tests"][0]["duration"] == 1500


@needs_shared
def test_both_are_valid_against_the_published_schemas(exported, ciresults):
    for _ in range(2):
        # That schema predates the attribute that GitLab reads.
        xmlschema.validate(
            re.sub(r' file="[^"]*"', "", Path("junit").read_text()), SHARED / "public/junit-10.xsd"
        )
        jsonschema.validate(
            json.loads(Path("ctrf").read_text()),
            json.loads((SHARED / "public/ctrf.schema.json").read_text()),
        )
        for kind in ("junit", "ctrf"):
            ciresults("export", SHARED / "public/ascend910b_level0.csv", "--to", kind, "-o", kind)


def test_an_export_never_overwrites_results(exported, ciresults):
    assert ciresults("export", "out.csv", "--to=junit", "-o", "out.csv").status == 2


def test_a_tests_suite_keeps_its_name_whatever_its_device(exported, ciresults):
    root = ElementTree.parse("junit").getroot()
    assert [suite.get("name") for suite in root] == ["out.csv", "out.csv", "ciresults"]
    assert root[0].get("timestamp") == "2025-01-07T12:00:00+00:00"
    assert root[0][1].get("file") == "tests/test_a.py"
    ciresults("export", "out.csv", "--to=junit", "-o", "junit", "--suite-per-device")
    assert ElementTree.parse("junit").getroot()[0].get("name") == "out.csv on 10_0_0_1 device 1"


def test_ctrf_has_the_earlier_attempts(exported):
    flaky = json.loads(Path("ctrf").read_text())["results"]["tests"][9]
    assert flaky["retryAttempts"] == [
        {"attempt": 1, "status": "failed", "duration": 0, "message": "first try"}
    ]


@pytest.mark.parametrize(("options", "errors"), [([], "0"), (["--min-passed=1"], "1")])
def test_with_the_gates_options_a_missing_shard_is_a_failing_entry(ciresults, options, errors):
    write_run(Path("out.csv"), case("a"), shard=Shard(1, 2, "same"))
    ciresults("export", "out.csv", "--to=junit", "-o", "junit", *options)
    assert ElementTree.parse("junit").getroot().get("errors") == errors


@pytest.mark.slow
def test_recorded_properties_reach_both_exports_without_secrets(project, ciresults):
    project.env = {"HUB_TOKEN": "hf_verysecret"}
    project.write(
        test_a="def test_it(record_property): "
        "record_property('url', 'x?' + os.environ['HUB_TOKEN'])"
    )
    project.record("-n1")
    for kind in ("junit", "ctrf"):
        ciresults("export", "out.csv", "--to", kind, "-o", kind)
    assert ElementTree.parse("junit").find(".//testcase//property").attrib == {
        "name": "url",
        "value": "x?***",
    }
    assert json.loads(Path("ctrf").read_text())["results"]["tests"][0]["extra"]["properties"] == {
        "url": "x?***"
    }
