"""ciresults plan."""

import json
from pathlib import Path

from tests.harness import SHARED, needs_shared
from tests.made import case, write_run
from tests.results.trends.months import DAY


def test_plan_tells_the_wall_time_the_idle_share_and_the_limit(ciresults):
    write_run(
        Path("out.csv"),
        case("long", seconds=40),
        case("wide", seconds=5, device="0+1"),
        *(case(f"t{n}", seconds=10) for n in range(7)),
    )
    output = ciresults("plan", "out.csv", "--devices=1,2,8", "--format=json").output
    plans = json.loads(output)["plans"]
    assert [(plan["wall_seconds"], plan["idle_share"]) for plan in plans] == [
        (None, None),
        (65, 0.0769),
        (40, 0.625),
    ]
    assert (
        "tests/test_a.py::long (40s)"
        in ciresults("plan", "out.csv", "--devices=4", "--shards=1,2").output
    )


@needs_shared
def test_plan_takes_mindspores_own_file(ciresults):
    output = ciresults(
        "plan", SHARED / "public/ascend910b_level0.csv", "--devices=8", "--format=json"
    ).output
    assert json.loads(output)["plans"][0]["idle_share"] < 0.02


def test_plan_takes_the_suite_as_it_is_now_and_each_case_once(ciresults):
    write_run(Path("0.csv"), case("kept", seconds=10), case("gone", seconds=99), bare=True)
    write_run(Path("1.csv"), case("kept", seconds=10), at=DAY)
    told = json.loads(ciresults("plan", ".", "--devices=1", "--format=json").output)
    assert told["cases"] == 1
    assert told["plans"][0]["wall_seconds"] == 10


def walls(ciresults, *paths):
    told = json.loads(ciresults("plan", *paths, "--devices=1", "--format=json").output)
    return {plan["leg"]: plan["wall_seconds"] for plan in told["plans"]}


def test_each_leg_is_planned_from_its_own_latest_times(ciresults):
    for night in range(20):
        for label, seconds in (("gpu", 10 if night < 17 else 30), ("npu", 5)):
            write_run(
                Path(f"{label}{night}.csv"), case("a", seconds=seconds), at=night * DAY, label=label
            )
    assert walls(ciresults, ".") == {"gpu, CPU_X86": 30, "npu, CPU_X86": 5}
    assert "npu, CPU_X86: 1 case" in ciresults("plan", ".").output


def test_a_rerun_of_a_few_cases_is_not_the_suite(ciresults):
    write_run(Path("0.csv"), *(case(f"t{n}") for n in range(10)))
    write_run(Path("1.csv"), case("t0"), at=DAY)
    assert walls(ciresults, ".") == {"CPU_X86": 10}


def test_a_suite_that_has_shrunk_gets_a_note(ciresults):
    for night, size in enumerate([9, 6]):
        write_run(Path(f"{night}.csv"), *(case(f"t{n}") for n in range(size)), at=night * DAY)
    assert "has 6 cases, and the one before 9" in ciresults("plan", ".").errors


def test_too_few_devices_cannot_run_the_suite(ciresults):
    write_run(Path("out.csv"), case("wide", device="0+1+2+3"))
    two, four = ciresults("plan", "out.csv", "--devices=2,4").output.splitlines()[2:]
    assert two.split(maxsplit=2)[2].startswith("cannot run")
    assert "wide has had 4 devices" in two
    assert "1.0s" in four


def test_a_remark_on_every_file_is_not_repeated(ciresults):
    for night in range(5):
        path = write_run(Path(f"{night}.csv"), case("a"), at=night * DAY, bare=True)
        path.write_text(path.read_text().replace(",pass,", ",PASS,"))
    assert len(ciresults("plan", ".").errors.splitlines()) <= 1
