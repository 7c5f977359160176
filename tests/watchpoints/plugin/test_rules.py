"""The rules of the golden fixture and its options, without a session."""

import textwrap
from pathlib import Path

import numpy as np
import pytest

from pytest_ciresults import CiResultsError, Watchpoint, evaluate_watchpoints
from pytest_ciresults.config.settings import settings_of
from pytest_ciresults.watchpoints.plugin import flags
from pytest_ciresults.watchpoints.plugin.checking import _doubt
from pytest_ciresults.watchpoints.plugin.ledger import Ledger
from pytest_ciresults.watchpoints.plugin.namesakes import namesake
from pytest_ciresults.watchpoints.plugin.notes import ATTRIBUTE, Check
from pytest_ciresults.watchpoints.plugin.usage import Usage
from tests.configs import parsed_config

USED = Check("golden/a_expected.json", "matched", by_default_name=True)


@pytest.fixture(autouse=True)
def suite(tmp_path, monkeypatch):
    """Two test files that use the fixture, and two goldens. No test checks ``x``."""
    monkeypatch.chdir(tmp_path)
    Path("golden").mkdir()
    for name in "ax":
        Path(f"golden/{name}_expected.json").write_text("[]")
    for name in "ab":
        Path(f"test_{name}.py").write_text("def test_it(golden_watchpoints): pass")


def report(nodeid, outcome="passed", checks=()):
    """With ``checks`` of None it has no note, like that of a test without the fixture."""
    made = pytest.TestReport(nodeid, ("", 0, ""), {"test_it": 1}, outcome, None, "call")
    if checks is not None:
        setattr(made, ATTRIBUTE, {"checks": checks, "some_left_out": False})
    return made


def unused(*reports_of_b, arguments=()):
    config = parsed_config(*arguments, "--golden-watchpoints")
    usage = Usage(config, settings_of(config))
    for each in (report("test_a.py::test_it", checks=[USED]), *reports_of_b):
        usage.pytest_runtest_logreport(each)
    return [path.name for path in usage.unused([config.rootpath / USED.golden])]


def test_a_golden_is_unused_once_every_test_that_could_use_it_has_ended():
    assert unused(report("test_b.py::test_it")) == ["x_expected.json"]


@pytest.mark.parametrize(
    "arguments", ["-k it", "-m level0", "--ci-shard=1/2", "test_a.py::test_it"]
)
def test_no_golden_is_unused_if_only_some_tests_were_selected(arguments):
    assert unused(report("test_b.py::test_it"), arguments=arguments.split()) == []


def test_no_golden_is_unused_if_a_file_was_left_out_or_failed_to_import():
    assert unused() == []


def test_no_golden_is_unused_if_a_test_skips():
    assert unused(report("test_b.py::test_it", "skipped")) == []


def test_no_golden_is_unused_if_a_test_ends_before_it_asks_for_the_fixture():
    source = "def test_it(request): request.getfixturevalue('golden_watchpoints')"
    Path("test_b.py").write_text(source)
    assert unused(report("test_b.py::test_it", "skipped", checks=None)) == []


@pytest.mark.parametrize(("by_default_name", "outcome"), [(True, "failed"), (False, "passed")])
def test_two_tests_share_a_golden_only_if_one_names_it(by_default_name, outcome):
    ledger = Ledger(parsed_config())
    ledger.enter(report("test_a.py::test_it", checks=[USED]))
    later = report("test_b.py::test_it", checks=[USED._replace(by_default_name=by_default_name)])
    ledger.enter(later)
    assert later.outcome == outcome
    assert ("both claim golden/a_expected.json" in later.longreprtext) == by_default_name


@pytest.mark.parametrize(
    ("others", "clashes"), [('["fp32", "bf16"]', True), ('["bf16"]', False), ("CASES", False)]
)
def test_a_namesake_with_parameters_clashes_only_on_the_same_id(others, clashes):
    source = f"""
        @pytest.mark.parametrize("dtype", {others})
        def test_train(golden_watchpoints, dtype): golden_watchpoints.check([])
    """
    Path("test_b.py").write_text(textwrap.dedent(source))
    found = namesake(Path("test_a.py"), (), "test_train", "fp32", ["test_*.py"])
    assert found == (Path("test_b.py") if clashes else None)


@pytest.mark.parametrize("path", ["test_a.py", "test_a.py::test_it", "."])
def test_a_swallowed_test_path_is_named(path):
    config = parsed_config("--golden-watchpoints", path)
    with pytest.raises(CiResultsError, match="looks like a test path"):
        flags.configure(config, settings_of(config), leaves_to_rank_0=lambda: False)


def overflows_of(value):
    return evaluate_watchpoints([Watchpoint("general_overflow")], {"fc.weight": np.array([value])})


def test_an_update_warns_of_a_new_nan():
    hits = overflows_of(np.nan)
    assert _doubt(hits, before=[]).startswith("now expects NaN or infinity in fc.weight")
    assert _doubt(hits, before=hits) == ""


def test_an_update_does_not_warn_of_a_healthy_model():
    assert _doubt(overflows_of(1.0), before=[]) == ""
