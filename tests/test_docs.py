"""The manual's examples run and print what it shows, and nothing public is missing from it."""

import re
import shutil
import sys
from pathlib import Path

import pytest

import pytest_ciresults
from pytest_ciresults import hookspec, plugin
from pytest_ciresults.cli import build_parser
from pytest_ciresults.config.settings import OPTIONS
from tests.harness import REPOSITORY

PAGES = {
    path.name: path for path in [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
}
TEXTS = {name: path.read_text(encoding="utf-8") for name, path in PAGES.items()}
BLOCK = re.compile(
    r'^```(console|python|json)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL
)

# A command after a prompt, and the lines up to the next prompt.
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)

# What differs between runs or machines. Each pattern includes the words around the value, so that
# a number which does not vary, such as a time that is planned from a stored file, is compared.
VARYING = {
    r"\b(in|busy|duration|wall time|lower bound) (\d+m )?[\d.]+ ?s\b": r"\1 <seconds>",
    r"(<seconds>) \(\d+:\d\d:\d\d\)": r"\1",
    r"\(\d+\.\d\dx\)": "(<wall time over lower bound>)",
    r",(pass|skip),[\d.]+$": r",\1,<seconds>",
    r"\b\d{4}-\d\d-\d\d( \d\d:\d\d)?\b": "<date>",
    r"^(Evidence \(\d+ runs), .*\):$": r"\1, <time>):",
    r"\.[0-9a-f]{8}-\d+\.log$": ".<id>.log",
    r"\bCPU_[A-Z0-9]+_[A-Z0-9]+\b": "<env type>",
    r"^most memory: [\d.]+ MiB, (.*)\[.*\]$": r"most memory: <size>, \1[<case>]",
    r"^(device \d+): \d+ cases?,": r"\1: <cases>,",
    r"^\d+,(?=test_)": "<device>,",
    # Rules and columns are padded to fit the values above.
    r"([-=])\1{3,}": r"\1\1\1\1",
    r"(?<=\S) {2,}": "  ",
}


def normalized(text):
    lines = []
    for line in text.strip("\n").splitlines():
        line = line.rstrip()
        for pattern, replacement in VARYING.items():
            line = re.sub(pattern, replacement, line)
        lines.append(line)
    return lines


def shows(shown, printed):
    """Whether ``shown`` is ``printed``, where a line ``...`` stands for any number of lines."""
    pattern = ""
    for line in normalized(shown):
        if line == "...":
            pattern += r"(?:.*\n)*"
        else:
            pattern += re.escape(line) + r"\n"
    text = "".join(f"{line}\n" for line in normalized(printed))
    return re.fullmatch(pattern, text) is not None


PRINTED = """\
..                                       [100%]
------------------ ciresults ------------------
device 0: 2 cases, busy 0.7 s
  log: logs/test_a.10de9583-2.log
8       1       8.0s   39%
2 passed in 3.22s
"""


@pytest.mark.parametrize(
    "shown",
    [
        PRINTED,
        "...\n2 passed in 10.01s",
        "..  [100%]\n---- ciresults ----\n...",
        "...\ndevice 0: 1 case, busy 12 s\n...\n  log: logs/test_a.0badcafe-7.log\n...",
    ],
)
def test_shown_output_may_leave_out_lines_and_differ_in_what_varies(shown):
    assert shows(shown, PRINTED)


WRONG_OUTPUTS = {
    "another count": "...\n3 passed in 3.22s",
    "another word": "...\n2 failed in 3.22s",
    "another planned time": "...\n8       1       9.0s   39%\n...",
    "another indentation": "...\nlog: logs/test_a.10de9583-2.log\n...",
    "another order": "...\n2 passed in 3.22s\n...\n..  [100%]\n...",
    "part of a line": "...\n2 passed\n...",
    "a line twice": "...\n2 passed in 3.22s\n...\n2 passed in 3.22s",
    "three tests, not a gap": "...  [100%]\n...",
    "unmarked gap at the start": "2 passed in 3.22s",
    "unmarked gap in the middle": "..  [100%]\n2 passed in 3.22s",
    "unmarked gap at the end": "..  [100%]",
}


@pytest.mark.parametrize("fault", WRONG_OUTPUTS)
def test_wrong_shown_output_is_noticed(fault):
    assert not shows(WRONG_OUTPUTS[fault], PRINTED)


def test_each_command_gets_the_output_below_it():
    body = "$ touch a\n$ cat b\none\n\ntwo\n$ ls\n...\n"
    assert COMMAND.findall(body) == [("touch a", ""), ("cat b", "one\n\ntwo\n"), ("ls", "...\n")]


@pytest.mark.slow
@pytest.mark.parametrize("page", [name for name, text in TEXTS.items() if BLOCK.search(text)])
def test_the_examples_run(project, page):
    """A block with a title is a file. Other Python is run, and so is each line after a prompt.

    A command's output is compared if the page shows any.
    """
    shutil.copytree(
        REPOSITORY / "examples",
        project.path / "examples",
        ignore=shutil.ignore_patterns(".*", "__*"),
    )
    (project.path / "tests").symlink_to(REPOSITORY / "tests")
    project.env = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    wrong = []
    for language, title, body in BLOCK.findall(TEXTS[page]):
        if title:
            project.write_file(title, body)
        elif language == "python":
            assert project.finish(project.spawn(sys.executable, "-c", body)).status == 0
        for command, shown in COMMAND.findall(body):
            expected_status = int(command.partition("# exit status ")[2] or 0)
            outcome = project.finish(project.spawn("/bin/sh", "-c", command))
            assert outcome.status == expected_status, command
            # The pages show paths without the folder in which the command runs.
            printed = outcome.output.replace(f"{project.path}/", "")
            printed = re.sub(r" -p no:\w+", "", printed)  # the harness's, which a rerun repeats
            if shown and not shows(shown, printed):
                wrong.append(f"$ {command}\n{page} shows:\n{shown}but it prints:\n{printed}")
    if wrong:
        pytest.fail("\n".join(wrong), pytrace=False)


def test_every_option_ini_key_hook_and_marker_is_in_the_reference():
    names = [name for option in OPTIONS for name in (option.flag, option.key)]
    names += [name for name in vars(hookspec) if name.startswith("pytest_")]
    names += [re.split("[(:]", marker)[0] for marker in plugin.MARKERS]
    assert [
        name for name in names if not re.search(rf"`{name}[`(=\[]", TEXTS["reference.md"])
    ] == []


def test_every_command_and_its_options_are_documented():
    manual = "".join(TEXTS.values())
    (commands,) = build_parser()._subparsers._group_actions
    words = [f"ciresults {name}" for name in commands.choices]
    words += [
        flag
        for command in commands.choices.values()
        for flag in re.findall(r"--[a-z-]+", command.format_help())
    ]
    assert {word for word in words if word not in manual} <= {"--help"}


def test_every_command_is_listed_and_has_an_example_that_parses():
    parser = build_parser()
    (commands,) = parser._subparsers._group_actions
    assert set(commands.choices) == {
        path.stem for path in REPOSITORY.glob("pytest_ciresults/cli/commands/[a-z]*.py")
    }
    for name, command in commands.choices.items():
        words = command.format_help().rpartition("example:")[2].partition(">")[0].split()
        assert words[:2] == ["ciresults", name]
        assert callable(parser.parse_args(words[1:]).run)


def test_every_public_name_exists_and_is_documented():
    for name in pytest_ciresults.__all__:
        assert getattr(pytest_ciresults, name).__name__ == name
        assert re.search(rf"`{name}[`(]", TEXTS["api.md"]), name


def test_links_lead_somewhere():
    for name, text in TEXTS.items():
        for target in re.findall(r"\]\(([^)#]+)", text):
            assert (PAGES[name].parent / target).exists(), (name, target)


def test_ci_calls_the_readmes_test_command():
    (command,) = re.findall(r'^.*"\.\[test\]".*$', TEXTS["README.md"], re.MULTILINE)
    assert command in (REPOSITORY / ".ci/run").read_text()
