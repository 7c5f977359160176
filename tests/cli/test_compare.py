import json
import shutil
from pathlib import Path

from tests.harness import DUMPS

SPECIAL = DUMPS / "special_floats/golden.json"
OTHER = DUMPS / "max_gt_lt/golden.json"


def test_two_files(ciresults):
    assert ciresults("compare", SPECIAL, SPECIAL).status == 0
    differing = ciresults("compare", SPECIAL, OTHER, "--format=json")
    (entry,) = json.loads(differing.output, parse_constant=int)["goldens"]
    assert differing.status == 1
    assert entry["status"] == "differing"
    assert len(entry["missing"]) == 7


def test_order_and_tolerance_options(ciresults):
    first = DUMPS / "order_variants/golden.json"
    second = DUMPS / "order_variants/golden.timestamps_reversed.json"
    assert [
        ciresults("compare", first, second, *flag).status
        for flag in ([], ["--ordered"], ["--rtol=-1"])
    ] == [
        0,
        1,
        2,
    ]


def test_folders_pair_by_name_and_leftovers_differ(ciresults):
    for folder in ("golden", "out"):
        Path(folder).mkdir()
    for name in (
        "golden/a_expected",
        "golden/b_expected",
        "golden/c_expected",
        "out/a_actual",
        "out/b",
        "out/c_expected",
    ):
        shutil.copy(SPECIAL, f"{name}.json")
    assert ciresults("compare", "golden", "out").status == 0
    Path("out/b.json").rename("out/d.json")
    call = ciresults("compare", "golden", "out")
    assert call.status == 1
    assert "b_expected.json: there is no output" in call.output
    assert "there is no golden for out/d.json" in call.output
    call = ciresults("compare", "golden", "golden")
    assert call.status == 1
    assert "a_expected.json: there is no output" in call.output


def test_unusable_input_exits_2_with_the_place(ciresults):
    Path("broken.json").write_text("[{]")
    Path("empty").mkdir()
    assert ciresults("compare", SPECIAL, "broken.json").errors.startswith(
        "ciresults: error: broken.json:1:3: "
    )
    for golden, actual in [
        (SPECIAL, "broken.json"),
        (SPECIAL, "absent"),
        ("absent.json", SPECIAL),
        ("empty", "empty"),
    ]:
        assert ciresults("compare", golden, actual).status == 2
