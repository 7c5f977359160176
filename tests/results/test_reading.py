"""A CSV that went through a spreadsheet or an editor reads as the clean one does."""

import csv
import io
import os
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_ciresults import CiResultsError, load_results, validate
from pytest_ciresults.results import grid
from pytest_ciresults.results.layout import COLUMNS, HEADER, as_text, format_row, from_text
from tests.harness import validator
from tests.made import case, write_run

CASES = [
    case("test_中文[a,b]", seconds=1234.5),
    case("-test.py::test_x", "fail", 0.25, "0+1"),
    case("test_last", "skip", 0.0, "1", level=""),
]


@pytest.fixture
def clean(tmp_path):
    return write_run(tmp_path / "out.csv", *CASES, at=10 * 86400 + 3600)


def rewritten(text, cell=lambda title, value: value, order=list, **dialect):
    header, *rows = csv.reader(io.StringIO(text))
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(map(order, [header, *(list(map(cell, header, row)) for row in rows)]))
    return out.getvalue()


def dates(pattern):
    def cell(title, value):
        return datetime.fromisoformat(value).strftime(pattern) if title.lower().endswith(" time") else value

    return lambda text: rewritten(text, cell)


def column(name, change, **dialect):
    return lambda text: rewritten(text, lambda title, value: change(value) if title == name else value, **dialect)


def serial(title, value):
    if title in ("Start Time", "End time"):
        return (datetime.fromisoformat(value) - datetime(1899, 12, 30)).total_seconds() / 86400
    return value


VARIANTS = {
    **{name: lambda text, name=name: text.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "gbk")},
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "tabs": lambda text: rewritten(text, delimiter="\t"),
    "all quoted": lambda text: rewritten(text, quoting=csv.QUOTE_ALL),
    "decimal commas": column("TimeCost", lambda value: value.replace(".", ","), delimiter=";"),
    "thousands": column("TimeCost", lambda value: f"{float(value):,g}"),
    "German thousands": column("TimeCost", lambda value: f"{float(value):_}".replace(".", ",").replace("_", ".")),
    "float sequence": column("Sequence", lambda value: f"{value}.0"),
    "result words": column("Result", {"pass": "PASS", "fail": "Failed", "skip": " skipped"}.get),
    "header spelling": lambda text: text.replace(HEADER, HEADER.upper().replace(" ", "_").replace(",", " , ")),
    "reordered, with extras": lambda text: rewritten(text, order=lambda row: ["note", *row[::-1], ""]),
    "title and empty rows": lambda text: "sep=,\nNightly results,,\n\n" + text.replace("\n", "\n,,,,,,,,,,\n"),
    "joined with cat": lambda text: text + HEADER,
    "slashes": dates("%Y/%m/%d %H:%M:%S"),
    "day first": dates("%d/%m/%Y %H:%M:%S"),
    "month first": dates("%m/%d/%y %I:%M:%S %p"),
    "dots": dates("%d.%m.%Y %H:%M:%S"),
    "iso": dates("%Y-%m-%dT%H:%M:%S.000"),
    "month name": dates("%b %d, %Y %H:%M:%S"),
    "Chinese date": dates("%Y年%m月%d日 %H:%M:%S"),
    "serial days": lambda text: rewritten(text, serial),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_reads_as_the_clean_file_and_keeps_its_journal(clean, variant):
    expected, content = load_results(clean), VARIANTS[variant](clean.read_text(encoding="utf-8"))
    clean.write_bytes(content if isinstance(content, bytes) else content.encode())
    assert load_results(clean) == expected
    assert (len(expected.legs[0].runs), expected.findings, validate(clean)[0].findings) == (1, (), ())


def test_an_ambiguous_date_is_never_guessed(tmp_path):
    path = write_run(tmp_path / "out.csv", case("test_x"), bare=True)
    path.write_text(path.read_text().replace("2025-01-07", "01/07/2025"))
    with pytest.raises(CiResultsError, match=r"out.csv:2:\d+: .*01/07/2025.*--date-order"):
        load_results(path)
    assert [load_results(path, date_order=each).cases[0].start_time.month for each in ("dmy", "mdy")] == [7, 1]


def test_an_ambiguous_comma_is_never_guessed(tmp_path):
    path = write_run(tmp_path / "out.csv", case("test_x"), case("test_y", seconds=2), bare=True)
    path.write_text(path.read_text().replace("1.000", '"1,234"').replace("2.000", "2"))
    with pytest.raises(CiResultsError, match="--decimal-mark"):
        load_results(path)
    assert [load_results(path, decimal_mark=mark).cases[0].seconds for mark in ",."] == [1.234, 1234]


def test_a_line_torn_anywhere_is_reported_and_the_rest_is_read(tmp_path):
    path = write_run(tmp_path / "out.csv", case("test_first"), case("test_中[a,b]"), bare=True)
    content = path.read_bytes()
    for end in range(content.rindex(b"\n", 0, -1) + 2, len(content) - 1):
        path.write_bytes(content[:end])
        results = load_results(path)
        if not content[:end].endswith(b":02,"):  # that is a whole row, of a case without a level
            assert ([each.kind for each in results.findings], len(results.cases)) == (["torn"], 1)


def test_limits_are_stated_and_refused(clean, monkeypatch):
    monkeypatch.setattr(grid, "MAX_ROWS", 2)
    with pytest.raises(CiResultsError, match="limit of 2 rows"):
        load_results(clean)
    os.truncate(clean, grid.MAX_BYTES + 1)
    with pytest.raises(CiResultsError, match="limit of 1024 MiB"):
        load_results(clean)


@pytest.mark.parametrize("edit", ["another run", "result edited", "row removed", "row added"])
def test_a_journal_that_no_longer_belongs_is_not_used(clean, edit):
    lines = clean.read_text(encoding="utf-8").splitlines(keepends=True)
    other = write_run(clean.with_name("other.csv"), *CASES).read_text(encoding="utf-8")
    edits = {"another run": other, "result edited": "".join(lines).replace(",fail,", ",pass,")}
    edits.update({"row removed": "".join(lines[:-1]), "row added": "".join(lines) + lines[-1].replace(",2,", ",3,")})
    clean.write_text(edits[edit], encoding="utf-8")
    results = load_results(clean)
    assert ([each.kind for each in results.findings], results.legs[0].runs) == (["foreign-journal"], ())


@given(st.text())
def test_the_formula_guard_is_undone_exactly(text):
    assert from_text(as_text(text)) == text
    assert not as_text(text).startswith(tuple("=+-@\t\r"))


GOOD = ["ip", "CPU", "0+1", "test_a", "test_x", "0", "pass", "0.500", "2025-01-07 00:00:00", "2025-01-07 00:00:01", ""]
CELLS = st.sampled_from([*GOOD, "-1", "1e99", "nan", "inf", "00", "a b", "+", "٣", "2025-13-07 00:00:00"]) | st.text()


@given(st.integers(0, 10), CELLS)
@settings(max_examples=300)
def test_the_fast_reader_is_held_to_the_schema(tmp_path, index, cell):
    row, path = [*GOOD[:index], cell, *GOOD[index + 1 :]], tmp_path / "out.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([COLUMNS, row])
    try:
        (read,) = load_results(path).cases
    except CiResultsError:  # then the schema refuses it too, unless it cannot see the fault
        assert not validator("results").is_valid(dict(zip(COLUMNS, row))) or "-13-" in cell or not cell.strip()
    else:
        validator("results").validate(dict(zip(COLUMNS, next(csv.reader(io.StringIO(format_row(read), newline=""))))))


@given(st.booleans(), st.integers(0, 1500), st.integers(0, 30), st.binary(max_size=4))
@settings(max_examples=150)
def test_damage_gives_findings_or_a_clear_refusal(tmp_path, in_journal, at, cut, junk):
    path = write_run(tmp_path / "out.csv", *CASES)
    victim = tmp_path / "out.journal.jsonl" if in_journal else path
    content = victim.read_bytes()
    at %= len(content)
    victim.write_bytes(content[:at] + junk + content[at + cut :])
    try:
        results = load_results(path)
    except CiResultsError:
        assert not validate(path)[0].valid
    else:
        assert len(results.cases) == 3 or results.findings
