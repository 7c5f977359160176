"""--ci-standalone in real runs."""

import json
import re
import shlex
import shutil

import pytest

from pytest_ciresults import load_results
from tests.harness import REPOSITORY, wait_until

STANDALONE = ("--ci-standalone", "--ci-devices=0-1")
LEVEL0 = ("-m", "level0 and cpu_linux")
TWINS = {"cpu/test_add", "simulated/test_add"}


@pytest.fixture
def tree(project):
    ignore = shutil.ignore_patterns(".*", "__pycache__")
    shutil.copytree(REPOSITORY / "examples/tree", project.path, dirs_exist_ok=True, ignore=ignore)
    return project


def by_file(project, column="Result"):
    return {row["Case Name"]: row[column] for row in project.rows()}


def test_a_tree_that_needs_a_runner_of_its_own_runs_unchanged(tree, ciresults):
    output = tree.record(*STANDALONE, *LEVEL0, "-Werror", "--junitxml=junit.xml").output
    assert by_file(tree) == dict.fromkeys([*TWINS, "test_launch"], "pass")
    assert by_file(tree, "Device ID")["test_launch"] == "0+1"
    assert (
        "collecting 3 files, each in a process of its own; -m selects nothing in 1 more" in output
    )
    assert {case.stem for case in load_results(tree.path / "out.csv").cases} >= TWINS
    assert "tests.ops.simulated.test_add" in (tree.path / "junit.xml").read_text()
    assert ciresults("validate", "out.csv").status == 0
    wait_until(lambda: not tree.leftovers(), "all processes to go")


@pytest.mark.slow
def test_a_file_that_may_hold_a_selected_case_must_import(tree):
    output = tree.record("--ci-standalone", "-m", "level0", status=1).output
    passed = dict.fromkeys([*TWINS, "test_launch"], "pass")
    assert by_file(tree) == {**passed, "ascend/test_add": "error"}
    assert "ERROR collecting tests/ops/ascend/test_add.py" in output


@pytest.mark.slow
def test_marks_give_a_case_its_memory_or_no_device(tree):
    sharing = ("--ci-share=2", "--ci-device-memory=1GiB", "--ci-cpu-workers=1")
    tree.record(*STANDALONE, *LEVEL0, *sharing)
    assert by_file(tree, "Device ID")["simulated/test_add"] == "cpu"
    declared = {start.get("declared_memory") for start in tree.journal("start")}
    assert declared == {None, 64 * 2**20}


@pytest.mark.slow
def test_collect_only_lists_the_cases_and_writes_nothing(tree):
    outcome = tree.run(*STANDALONE, *LEVEL0, "--collect-only", "-q", "--ci-csv=out.csv")
    assert outcome.status == 0
    assert len(re.findall(r"^tests/.*::test_\w+$", outcome.output, re.MULTILINE)) == 3
    assert "3 tests collected" in outcome.output
    assert not (tree.path / "out.csv").exists()


@pytest.mark.slow
def test_conftests_cases_and_their_programs_see_the_files_folder(project):
    project.env["PYTHONPATH"] = "."
    project.ini("testpaths = deep")
    conftest = """
        import atexit
        def here(): note("conftest", cwd=os.getcwd())
        here()
        atexit.register(here)
        def pytest_configure(): here()
        def pytest_sessionstart(): here()
        def pytest_sessionfinish(): here()
        def pytest_addoption(parser): parser.addoption("--size", default="{}")
    """
    case = """
        def test_it(request):
            subprocess.run([sys.executable, "-c", "import kit"], check=True)
            note("ran", cwd=os.getcwd(), pwd=os.environ["PWD"], size=request.config.option.size)
    """
    for name in "ab":
        project.write(**{f"deep__{name}__conftest": conftest.format(name)})
        project.write(**{f"deep__{name}__test_it": case})
    project.record("--ci-standalone", "-Werror", "--ignore=test_it.py", "--log-file=run.log")
    folders = [str(project.path / "deep" / name) for name in "ab"]
    seen = sorted((run["cwd"], run["pwd"], run["size"]) for run in project.notes("ran"))
    assert seen == list(zip(folders, folders, "ab"))
    assert {note["cwd"] for note in project.notes("conftest")} == set(folders)
    assert list(project.path.rglob("run.log")) == [project.path / "run.log"]


@pytest.mark.slow
@pytest.mark.parametrize("paths", [[], ["test_a", "test_b/test_it.py"]])
def test_one_folders_conftest_never_reaches_another_folder(project, paths):
    for name in "ab":
        conftest = f"assert 'TARGET' not in os.environ; os.environ['TARGET'] = '{name}'"
        case = f"def test_{name}(): assert os.environ['TARGET'] == '{name}'"
        project.write(**{f"test_{name}__conftest": conftest, f"test_{name}__test_it": case})
    project.record("--ci-standalone", *paths)
    assert project.results() == {"test_a": "pass", "test_b": "pass"}


@pytest.mark.slow
def test_what_pytest_would_ignore_is_ignored_and_other_kinds_of_file_are_found(project):
    project.write(
        a__conftest="collect_ignore = ['test_ignored.py', 'unfit']",
        a__test_ignored="raise ImportError",
        a__unfit__conftest="raise ImportError",
        a__unfit__test_it="def test_unfit(): pass",
        d__conftest="pytest.importorskip('absent')",
        d__test_it="def test_skipped(): pass",
        b__test_left_out="raise ImportError",
        c__conftest="""
        class Line(pytest.Item):
            def runtest(self): assert os.path.exists("steps.list")
        class Steps(pytest.File):
            def collect(self): yield Line.from_parent(self, name="step")
        def pytest_collect_file(file_path, parent):
            if file_path.suffix == ".list": return Steps.from_parent(parent, path=file_path)
        """,
    )
    project.write_file("c/steps.list", "")
    project.record("--ci-standalone", "--ignore=b")
    assert project.results() == {"step": "pass", "": "skip"}


@pytest.mark.slow
def test_however_an_import_ends_it_costs_only_its_file(project):
    project.write(
        test_segfault="ctypes.string_at(0)",
        test_exit="sys.exit(0)",
        test_hard_exit="os._exit(0)",
        test_pytest_exit="pytest.exit('enough', 0)",
        test_skip="pytest.skip('no', allow_module_level=True)",
        test_good="def test_good(): pass",
        sub__conftest="raise RuntimeError('no such target')",
        sub__test_below="def test_below(): pass",
    )
    output = project.record(*STANDALONE, status=1).output
    broken = ["test_segfault", "test_exit", "test_hard_exit", "test_pytest_exit", "sub"]
    errors = dict.fromkeys(broken, "error")
    assert by_file(project) == {**errors, "test_skip": "skip", "test_good": "pass"}
    assert "SIGSEGV" in output
    assert "no such target" in output
    assert "5 errors" in output


@pytest.mark.slow
def test_arguments_and_keywords_select_as_usual(project):
    cases = "def test_one(): pass\ndef test_two(): pass\ndef test_three(): pass"
    project.write(a__test_a=cases, b__test_b=cases, c__test_c=cases)
    project.record("--ci-standalone", "a/test_a.py::test_one", "b", "-k", "not three")
    assert [row["Module"] for row in project.rows()] == ["test_one", "test_one", "test_two"]
    output = project.record("--ci-standalone", "a/test_a.py::test_four", status=1).output
    assert "not found" in output
    assert project.run("--ci-standalone", "-m", "level0").status == 5
    assert project.run("--ci-standalone", "-m", "level0 and").status == 4


FAILS_UNTIL_MENDED = """
    def test_good(): note("good")
    def test_bad():
        print("some output")
        assert noted("mended") and os.path.exists("test_it.py")
"""


@pytest.mark.slow
@pytest.mark.parametrize("again", ["--ci-resume", "--lf"])
def test_only_what_has_failed_runs_again(project, again):
    project.write(a__test_it=FAILS_UNTIL_MENDED, b__test_it="def test_other(): note('good')")
    project.record(*STANDALONE, status=1)
    project.note("mended")
    project.record(*STANDALONE, again)
    assert project.results()["test_bad"] == "pass"
    assert len(project.notes("good")) == 2


@pytest.mark.slow
def test_a_failure_has_its_log_its_retry_and_a_rerun_line_that_works(project):
    project.write(a__test_it=FAILS_UNTIL_MENDED)
    output = project.record(*STANDALONE, "--ci-logs=logs", "--ci-retries=1", status=1).output
    assert len(project.ending("test_bad")["attempts"]) == 2
    logs = list((project.path / "logs").iterdir())
    assert ["some output" in log.read_text() for log in logs] == [True, True]
    project.note("mended")
    arguments = shlex.split(re.search("rerun: python -m pytest (.*)", output)[1])
    assert project.run(*arguments).status == 0


@pytest.mark.slow
def test_shards_together_pass_the_gate(tree, ciresults):
    for part in (1, 2):
        options = (f"--ci-shard={part}/2", f"--ci-csv=parts/{part}.csv")
        assert tree.run(*STANDALONE, *LEVEL0, *options).status == 0
    assert len(tree.rows("parts/1.csv") + tree.rows("parts/2.csv")) == 3
    assert ciresults("summary", "parts").status == 0


@pytest.mark.slow
def test_cases_that_count_devices_get_plain_pytests_verdicts(project):
    project.write(
        test_it="""
        DEVICES = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
        @pytest.mark.skipif(len(DEVICES) < 2, reason="needs two")
        def test_marked(): pass
        @pytest.mark.parametrize("devices", [DEVICES])
        def test_list(devices): assert len(devices) == 2
        @pytest.mark.parametrize("n", range(len(DEVICES)))
        def test_each(n): pass
        """
    )
    project.record(*STANDALONE, "--ci-platform=cuda")
    names = ["test_marked", "test_list[devices0]", "test_each[0]", "test_each[1]"]
    assert project.results() == dict.fromkeys(names, "pass")


@pytest.mark.slow
def test_cases_that_depend_on_each_other_share_a_process(project):
    project.plugins = ["dependency"]
    cases = """
        @pytest.mark.dependency()
        def test_first(): pass
        @pytest.mark.dependency(depends=["test_first"])
        def test_second(): note("ran", modules=[name for name in sys.modules if "test_x" in name])
    """
    project.write(a__test_xa=cases, b__test_xb=cases)
    project.record(*STANDALONE)
    assert sorted(run["modules"] for run in project.notes("ran")) == [["test_xa"], ["test_xb"]]


@pytest.mark.slow
def test_coverage_is_measured_from_the_root(project):
    project.plugins = ["pytest_cov"]
    project.write_file("source/code.py", "def one():\n    return 1\n")
    project.write(deep__test_it="from source.code import one\ndef test_it(): one()")
    project.record("--ci-standalone", "--cov=source", "--cov-report=json")
    totals = json.loads((project.path / "coverage.json").read_text())["totals"]
    assert (totals["covered_lines"], totals["missing_lines"]) == (2, 0)
    assert not list((project.path / "deep").glob(".coverage*"))


@pytest.mark.slow
def test_the_framework_is_imported_once(project):
    project.env["PYTHONPATH"] = str(project.path / "site-packages")
    project.ini("testpaths = a b")
    count = f"open({str(project.path / 'imports')!r}, 'a').write('x')"
    project.write_file("site-packages/torch/__init__.py", f"{count}\ndef initial_seed(): return 0")
    project.write_file("helper.py", "import torch")
    cases = "def test_one(): pass\ndef test_two(): pass"
    project.write(a__test_it=f"import torch\n{cases}", b__test_it=f"import helper\n{cases}")
    project.record(*STANDALONE, "--ci-platform=cpu")
    assert len(project.rows()) == 4
    assert (project.path / "imports").read_text() == "x"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kept", "is_forked"), [("os.getcwd()", True), ("os.path.realpath('.') + '/'", False)]
)
def test_a_framework_that_notes_the_directory_sees_the_files_folder(project, kept, is_forked):
    project.env["PYTHONPATH"] = str(project.path / "site-packages")
    library = f"import os\nSAVE_IN = {kept}\nIMPORTED_BY = os.getpid()"
    project.write_file("site-packages/mindspore/__init__.py", library)
    project.write(
        deep__test_it=f"""
        import mindspore
        def test_it():
            assert os.path.samefile(mindspore.SAVE_IN, os.path.dirname(__file__))
            assert (mindspore.IMPORTED_BY != os.getpid()) == {is_forked}
        """
    )
    project.record("--ci-standalone", "deep")


@pytest.mark.slow
def test_a_nested_pytest_and_a_run_without_workers_ignore_the_ini_key(project):
    project.ini("ci_standalone = true")
    project.write(
        a__inner="def test_inner(): note('inner', parent=os.getppid())",
        a__test_it="""
        def test_outer():
            subprocess.run([sys.executable, "-m", "pytest", "inner.py"], check=True)
            note("outer")
        """,
    )
    project.record()
    assert project.notes("inner")[0]["parent"] == project.notes("outer")[0]["pid"]
    assert "ci_standalone is not used" in project.record("-n0", "a/inner.py").output
    assert project.run("-n0", "--collect-only", "a/inner.py").status == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "advice"),
    [("-n0", "go to the case's folder"), ("--sw", "use --lf"), ("--dist=each", "leave out --dist")],
)
def test_options_that_rule_it_out_are_refused(project, option, advice):
    outcome = project.run("--ci-standalone", option)
    assert outcome.status == 4
    assert advice in outcome.output
