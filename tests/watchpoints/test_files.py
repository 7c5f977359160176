import json
import os
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_ciresults import CiResultsError, Hit, HitParameter, dump_hits, load_hits
from pytest_ciresults.watchpoints.files import MAX_BYTES, format_hits
from pytest_ciresults.watchpoints.folders import checked_name, default_name
from tests.harness import DUMPS, SHARED, needs_shared, validator

HIT = Hit("Default/加-op1", 1, 6, 2, (HitParameter("param", False, 0.5, True, -0.25),), 0, 3, 4)
GOLDEN = format_hits([HIT])
TEXT_FORM = f"""{"-" * 59}
watchpoint_hit for test_1 attributes:
name =  Default/加-op1
slot =  1
condition = 6
watchpoint_id =  2
parameter  0  name =  param
parameter  0  disabled =  False
parameter 0 value = 0.5
parameter  0  hit =  True
parameter  0  actual_value =  -0.25
error code =  0
device_id =  3
root_graph_id =  4
"""


def load(tmp_path, content, encoding="utf-8"):
    path = tmp_path / "golden.json"
    path.write_bytes(content.encode(encoding))
    return load_hits(path, encoding="gbk" if encoding == "gbk" else None)


@pytest.mark.parametrize(
    "root", [DUMPS, pytest.param(SHARED, marks=needs_shared)], ids=["own", "published"]
)
def test_goldens_are_written_back_byte_for_byte(root, tmp_path):
    files = [*root.rglob("golden*.json"), *root.rglob("*_expected.json")]
    assert len(files) > 20
    for path in files:
        dump_hits(path, tmp_path / "copy.json")
        assert (tmp_path / "copy.json").read_bytes() == path.read_bytes().replace(
            b"paremeter", b"parameter"
        )
    validator("golden").validate(json.loads((tmp_path / "copy.json").read_text()))
    assert all(load_hits(path) for path in root.rglob("*.expected"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "gbk"])
@pytest.mark.parametrize(
    "content",
    [
        GOLDEN.replace('"parameter"', '"paremeter"').replace("rank_id", "device_id"),
        TEXT_FORM.replace("\n", "\r\n"),
    ],
    ids=["old keys", "text"],
)
def test_forms_in_the_wild(tmp_path, content, encoding):
    assert load(tmp_path, content, encoding) == [HIT]


def test_objects_dicts_and_numpy_scalars():
    parameter = {**vars(HIT.parameters[0]), "hit": np.True_, "actual_value": np.float32(-0.25)}
    flat = {**vars(HIT), "slot": np.int64(1), "parameters": [parameter]}
    duck = SimpleNamespace(**{**vars(HIT), "parameters": [SimpleNamespace(**parameter)]})
    assert format_hits(load_hits(iter([flat, duck, HIT, *json.loads(GOLDEN)]))) == format_hits(
        [HIT] * 4
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", ":1:1: the file is empty"),
        (GOLDEN[:-1], r":24:1: broken JSON"),
        ("{}", "expected a list of hits"),
        ("[3]", ":1:2: hit 1: expected a hit, found 3"),
        (
            GOLDEN.replace('"slot": 1', '"slot": true'),
            ":5:21: hit 1: slot must be a whole number, not True",
        ),
        (
            GOLDEN.replace('"hit": true', '"hit": 1'),
            ":14:32: hit 1, parameter 0: hit must be true or false",
        ),
        (GOLDEN.replace("-0.25", '"-0.25"'), "actual_value must be a number"),
        (GOLDEN.replace("-0.25", "9" * 400), "too large"),
        (GOLDEN.replace('"slot": 1,', ""), ":3:28: hit 1: the field 'slot' is missing"),
        (
            GOLDEN.replace('"slot": 1,', '"slot": 1,\n"slot": 2,'),
            ":6:9: the key 'slot' appears twice",
        ),
        (
            GOLDEN.replace('"slot": 1,', '"slot": 1, "device_id": 0,'),
            "'device_id' is not a field of a hit, or repeats",
        ),
        ("[" * 100_000, "nested"),
        (TEXT_FORM.replace("slot =  1", "slot = one"), ":4: hit 1: slot must be a whole number"),
        (TEXT_FORM + "slot = 2", ":15: slot appears twice"),
        (TEXT_FORM[:-19], ":2: hit 1: the field 'root_graph_id' is missing"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_files_give_the_place_and_the_cause(tmp_path, content, message):
    with pytest.raises(CiResultsError, match=f"golden.json.*{message}"):
        load(tmp_path, content)


def test_an_oversized_file_is_refused_unread(tmp_path):
    (tmp_path / "huge.json").touch()
    os.truncate(tmp_path / "huge.json", MAX_BYTES + 1)
    with pytest.raises(CiResultsError, match="over the limit of 512 MiB"):
        load_hits(tmp_path / "huge.json")


@given(
    st.sampled_from([GOLDEN, TEXT_FORM]),
    st.integers(0, 600),
    st.integers(0, 9),
    st.text('[]{}",:=1-e\n', max_size=3),
)
def test_a_damaged_file_is_refused_or_reads_as_valid_hits(tmp_path, content, at, cut, junk):
    try:
        hits = load(tmp_path, content[:at] + junk + content[at + cut :])
    except CiResultsError:
        return
    validator("golden").validate(json.loads(format_hits(hits)))


@given(st.sets(st.text(max_size=200), min_size=2, max_size=5))
def test_parameters_get_distinct_safe_names(ids):
    names = {default_name(["TestOps"], f"test_add[{each}]") for each in ids}
    assert len(names) == len(ids)
    assert all(checked_name(name) and len(name.encode()) < 200 for name in names)


@pytest.mark.parametrize("name", ["../x", "/etc/x", "a/b", "a\\b", "..", "", "x\0"])
def test_a_name_cannot_leave_the_folder(name):
    with pytest.raises(CiResultsError, match="plain file name"):
        checked_name(name)


def test_a_code_page_is_refused_unless_it_is_named(tmp_path):
    path = tmp_path / "golden.json"
    path.write_bytes(TEXT_FORM.replace("加", "é").encode("cp1252"))
    with pytest.raises(CiResultsError, match=r"golden\.json:3: this line is not UTF-8"):
        load_hits(path)
    assert load_hits(path, encoding="cp1252")[0].name == "Default/é-op1"
