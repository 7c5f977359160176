"""The journal's records define what is written, what is read, and the schema."""

import json
from dataclasses import replace

import pytest

from pytest_ciresults.results import records
from pytest_ciresults.results.findings import Findings
from pytest_ciresults.results.journal.events import EVENTS
from pytest_ciresults.results.journal.lines import JournalLines
from pytest_ciresults.results.journal.reader import read_journal
from pytest_ciresults.results.journal.schema import journal_schema
from pytest_ciresults.util.schemas import load_schema
from tests.harness import REPOSITORY, validator
from tests.made import NOON

START = records.Start(0, NOON, "t.py::test_a", "t.py", 3, "", "ip", "CPU", ("0",), "gw0")
LINES = JournalLines("id")


def run_with_every_key(text):
    failed = records.Attempt(
        result="fail",
        call=0.5,
        message=text,
        stay=records.Stay("ip", ("0",), NOON, NOON + 1),
        logs=(text,),
        crowded_out=True,
        shared_teardowns=("db",),
        place="call, t.py:4",
    )
    start = START._replace(quarantined=True, declared_memory=0, lists_first_device=True, stem="a/t")
    case = start.ended(
        time=NOON + 1,
        attempts=(failed,),
        seconds=0.5,
        utc_offset=3600,
        failure_line=4,
        module_fixture_seconds=0.125,
        session_fixture_seconds=0.25,
        fixtures=(records.FixtureUse("db", "setup", 0.125),),
        peak_memory=0,
        properties=(("name", text),),
    )
    retried = START._replace(sequence=1, usual=0.0, logs=("log",), earlier=(failed,), since=NOON)
    return records.Run(
        id="id",
        start=NOON,
        utc_offset=3600,
        label=text,
        versions={"python": "3.9.0"},
        hosts=(records.Host("host", "ip", "CPU", "Linux", ("0",), (1024,), 2, 1),),
        selected=2,
        shard=records.Shard(1, 2, "digest"),
        cases=(case,),
        running=(retried,),
        warnings=(records.RunWarning("UserWarning", text),),
        end=NOON + 2,
        exit_status=pytest.ExitCode.TESTS_FAILED,
        foreign_rows=1,
        code=records.Code("commit", ""),
        inputs=records.Inputs({text: "digest"}, {}, {}, {}),
        invocation=records.Invocation((("-p", text),), text, 5),
        process=records.Process("host", 1),
        resumes=("earlier",),
        pulse=records.Pulse(NOON, None),
    )


def test_the_schema_file_is_what_the_records_make():
    assert load_schema("journal") == json.loads(json.dumps(journal_schema())), (
        "run: python -m pytest_ciresults.results.journal.schema > schemas/journal.schema.json"
    )


def test_a_journal_of_version_1_fits_the_schema():
    journal = REPOSITORY / "tests/data/formats/version1/results.journal.jsonl"
    check = validator("journal")
    assert all(check.is_valid(json.loads(line)) for line in journal.read_text().splitlines())


@pytest.mark.parametrize("text", ["plain", "卷积\u2028😀", "caf\udce9", '"\n\0'])
def test_every_event_is_ascii_fits_the_schema_and_reads_back(tmp_path, text):
    run = run_with_every_key(text)
    path = tmp_path / "out.journal.jsonl"
    path.write_text(LINES.whole(run) + LINES.pulse(run.pulse), encoding="ascii")
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert {line["event"] for line in lines} == EVENTS.keys()
    for line in lines:
        validator("journal").validate(line)
    findings = Findings(path)
    assert read_journal(path, findings) == [(1, run)]
    assert findings.folded() == []


def test_a_plain_case_has_rounded_times_and_no_optional_key():
    attempt = records.Attempt("pass", 0.00012, 0.12345678, 0.0)
    case = START.ended(NOON + 0.12345, (attempt,), 0.12357, 0)
    assert LINES.start(START._replace(time=NOON + 0.0016)) == (
        '{"event":"start","run":"id","case":0,"time":1736251200.002,"nodeid":"t.py::test_a",'
        '"line":3,"file":"t.py","level":"","ip":"ip","env_type":"CPU","devices":["0"],'
        '"worker":"gw0"}\n'
    )
    assert LINES.end(case) == (
        '{"event":"end","run":"id","case":0,"time":1736251200.123,"result":"pass","seconds":0.124,'
        '"attempts":[{"result":"pass","setup":0.0001,"call":0.1235,"teardown":0.0}]}\n'
    )


def test_subclasses_of_str_and_float_are_written_as_their_values():
    class Text(str):
        pass

    class Number(float):
        pass

    run = records.Run("id", NOON, 0, label="nightly")
    assert LINES.run(replace(run, label=Text("nightly"), start=Number(NOON))) == LINES.run(run)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('{"event":"later","run":"id"}\n', None),
        ('{"event":"foreign","run":"id","rows":3.0,"later":1}\n', None),
        ('{"event":"foreign" "run"}\n', (20, "broken JSON: Expecting ',' delimiter")),
        ('{"event":"foreign","run":"id","rows":-1}\n', (1, "Expected `int` >= 0 - at `$.rows`")),
        ('{"event":"foreign","run":"id"}\n', (1, "Object missing required field `rows`")),
        ('{"event":"fore', (1, "the last line is cut short, as by a kill")),
    ],
)
def test_a_broken_line_is_placed_and_what_is_unknown_is_ignored(tmp_path, line, expected):
    path = tmp_path / "out.journal.jsonl"
    path.write_text(LINES.run(records.Run("id", NOON, 0)) + line)
    findings = Findings(path)
    read_journal(path, findings)
    found = [(finding.line, finding.column, finding.message) for finding in findings.folded()]
    assert found == ([(2, *expected)] if expected else [])
