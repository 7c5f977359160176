"""The options and seeds that a ``rerun:`` line repeats."""

import re

import pytest

from pytest_ciresults.reports.rerun import command_line
from pytest_ciresults.results.records import Invocation

OPTIONS = """
    def pytest_addoption(parser):
        for name in "model api-token db pw set hub data".split():
            parser.addoption(f"--{name}")
        parser.addoption("--runslow", action="store_true")
        parser.addoption("--randomly-seed", type=int)

    def pytest_configure(config):
        config.option.randomly_seed = 77  # as pytest-randomly draws one
"""


def test_the_line_has_what_matters_and_no_secret(project, ciresults):
    project.write(conftest=OPTIONS, test_a="def test_a(): assert False")
    project.ini("addopts = -m 'not slow'")
    project.env = {"PYTHONHASHSEED": "5", "PYTEST_ADDOPTS": "--runslow", "MY_SECRET": "swordfish"}
    secrets = ["--api-token=abc", "--db=pg://me:hunter2@db", "--pw=1234", "--set=password=x"]
    secrets += ["--hub=hf_a1b2c3d4e5f6g7h8i9j0k1", "--model=swordfish"]
    others = ["-xv", "--tb", "short", "-k", "test_a", "-m", "", "-Werror", "-o", "log_cli=1"]
    outcome = project.record(*others, "--data", f"{project.path}/tiny", *secrets, status=1)
    for output in (outcome.output, ciresults("summary", "out.csv", "--format=markdown").output):
        line = re.search(r"[Rr]erun: `?([^`\n]*)", output.replace("\\", ""))[1]
        assert re.sub(r" -p no:\w+", "", line) == (
            "PYTHONHASHSEED=5 python -m pytest --runslow -m '' --pythonwarnings=error --data=tiny "
            "'--api-token=***' '--db=***' '--pw=***' '--set=***' '--hub=***' '--model=***' "
            "--randomly-seed=77 test_a.py::test_a"
        )
    assert not re.search(
        "hunter2|swordfish|hf_a1", (project.path / "out.journal.jsonl").read_text()
    )


def test_a_secret_inside_a_value_is_withheld(project):
    secrets = {
        "conn": "host=db password=hunter2",
        "url": "https://hub/model?t=hunter2",
        "cfg": '{"password": "hunter2"}',
        "hdr": "Authorization: Bearer hunter2",
        "proxy": "me:hunter2@proxy",
        "accesskey": "hunter2",
    }
    plain = {"tokenizer": "bert", "max-tokens": "5", "data": "users/keys", "shape": "a=1,b=2"}
    given = {**secrets, **plain}
    project.write(
        conftest=f"def pytest_addoption(parser): [parser.addoption('--' + n) for n in {[*given]}]",
        test_a="def test_a(): assert False",
    )
    output = project.record(
        *(f"--{name}={value}" for name, value in given.items()), status=1
    ).output
    assert "hunter2" not in output + (project.path / "out.journal.jsonl").read_text()
    assert " ".join(f"--{name}={value}" for name, value in plain.items()) in output


@pytest.mark.parametrize(
    ("invocation", "rootdir", "line"),
    [
        (Invocation((), "a"), "", "pytest a/test.py::t"),
        (
            Invocation(directory="a", as_module=True),
            "",
            "(cd a && python -m pytest ../a/test.py::t)",
        ),
        (Invocation((("--x=f",),), "a"), "", "(cd a && pytest --x=f ../a/test.py::t)"),
        (Invocation((("--x=f",),), ".."), "tests", "pytest --x=f tests/a/test.py::t"),
        (Invocation((("--x=f",),), ""), "..", "pytest --x=f ../a/test.py::t"),
    ],
)
def test_paths_in_options_start_where_the_run_did(invocation, rootdir, line):
    assert command_line(["pytest"], invocation, rootdir, ["a/test.py::t"]) == line
