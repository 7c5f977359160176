"""The manual's examples run, and nothing public is missing from it."""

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


@pytest.mark.parametrize("page", [name for name, text in TEXTS.items() if BLOCK.search(text)])
def test_the_examples_run(project, page):
    """A block with a title is a file. Other Python is run, and so is each line after a prompt."""
    shutil.copytree(
        REPOSITORY / "examples",
        project.path / "examples",
        ignore=shutil.ignore_patterns(".*", "__*"),
    )
    (project.path / "tests").symlink_to(REPOSITORY / "tests")
    project.env = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    for language, title, body in BLOCK.findall(TEXTS[page]):
        if title:
            project.write_file(title, body)
        elif language == "python":
            assert project.finish(project.spawn(sys.executable, "-c", body)).status == 0
        for command in re.findall(r"^\$ (.*)", body, re.MULTILINE):
            expected = int(command.partition("# exit status ")[2] or 0)
            assert project.finish(project.spawn("/bin/sh", "-c", command)).status == expected, (
                command
            )


def test_every_option_ini_key_hook_and_marker_is_in_the_reference():
    names = [name for option in OPTIONS for name in (option.flag, option.key)]
    names += [name for name in vars(hookspec) if name.startswith("pytest_")]
    names += [re.split("[(:]", marker)[0] for marker in plugin.MARKERS]
    assert [
        name for name in names if not re.search(rf"`{name}[`(=\[]", TEXTS["reference.md"])
    ] == []


def test_every_command_and_its_options_are_documented():
    manual, (commands,) = "".join(TEXTS.values()), build_parser()._subparsers._group_actions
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
        assert (words[:2], callable(parser.parse_args(words[1:]).run)) == (
            ["ciresults", name],
            True,
        )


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
