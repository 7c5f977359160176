"""Non-public parts of pytest."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, Callable, TextIO

import pytest

from ..util.environment import set_variables
from .table import patch

_keep_locked: list[pytest.TempPathFactory] = []
_SWITCHES = ("store_true", "store_false", "store_const", "append_const", "count", "version", "help")


def own_command_line(config: pytest.Config) -> argparse.Namespace:
    """Parsing the command line alone is the only way to tell its options from inherited ones."""
    arguments = [str(argument) for argument in config.invocation_params.args]
    return config._parser.parse_known_args(arguments)


def changed_options(config: pytest.Config) -> dict[str, object]:
    """The values that are not the default, wherever they were given, by their longest flag."""
    # Where several options set one value, the first that was declared stands for them.
    by_destination = {option.dest: option for option in reversed(_declared_options(config))}
    changed: dict[str, object] = {}
    if config.option.file_or_dir:
        changed["paths"] = config.option.file_or_dir
    for destination, option in by_destination.items():
        attributes = option.attrs()
        implied_default = False if attributes.get("action") == "store_true" else None
        default = attributes.get("default", implied_default)
        value = getattr(config.option, destination, default)
        # Compared as text, since a value such as an array has no plain answer to ==.
        if str(value) != str(default):
            changed[max(option.names(), key=len)] = value
    return changed


def _declared_options(config: pytest.Config) -> list[Any]:
    parser = config._parser
    return [option for group in (*parser._groups, parser._anonymous) for option in group.options]


def options_in(config: pytest.Config, words: Sequence[str]) -> list[tuple[str, list[str]]]:
    """The longest flag and the values of each option on a command line, in order, as typed."""
    found = []

    class Note(argparse.Action):
        def __call__(self, _: object, __: object, given: Any, ___: object = None) -> None:
            values = [given] if isinstance(given, str) else list(given or ())
            found.append((max(self.option_strings, key=len), values))

    parser = argparse.ArgumentParser(
        add_help=False, allow_abbrev=False, fromfile_prefix_chars="@", conflict_handler="resolve"
    )
    for option in _declared_options(config):
        attributes = option.attrs()
        is_switch = attributes.get("action") in _SWITCHES
        count = 0 if is_switch else attributes.get("nargs")
        parser.add_argument(*option.names(), action=Note, nargs=count)
    with suppress(SystemExit):  # an action of a plugin's own may take other words than it declares
        parser.error = sys.exit  # type: ignore[assignment]
        parser.parse_known_args(words)
    return found


def base_temp_of(config: pytest.Config) -> str | None:
    factory = getattr(config, "_tmp_path_factory", None)  # absent under `-p no:tmpdir`
    return str(factory.getbasetemp()) if factory else None


def new_base_temp() -> str:
    """The next of pytest's numbered folders, as a run on this host would get it."""
    factory = pytest.TempPathFactory(None, 3, "all", lambda *_: None, _ispytest=True)
    _keep_locked.append(factory)
    return str(factory.getbasetemp())


def import_plugins(arguments: Sequence[str]) -> None:
    """Import what a pytest with these arguments would, up to its first conftest.py.

    A plain import would not do: pytest rewrites the assertions of plugins, and warns of a plugin
    that was imported before it could.
    """

    class StopBeforeConftests:
        @pytest.hookimpl(wrapper=True, tryfirst=True)
        def pytest_load_initial_conftests(self) -> Iterator[None]:
            raise pytest.UsageError  # pytest.main returns on this
            yield

    pytest.main(["-p", "no:ciresults", *arguments], plugins=[StopBeforeConftests()])


def import_pytest_and_xdist() -> None:
    """And no other plugin, wherever it is named."""
    no_others = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": ""}
    restore = set_variables(no_others)
    import_plugins(["-c", os.devnull, "-p", "xdist", "-p", "xdist.looponfail"])
    restore()


def excuse_early_imports(packages: Container[str]) -> None:
    """pytest warns of a plugin's package that a preloaded library has imported, such as anyio."""
    from _pytest.assertion.rewrite import AssertionRewritingHook

    warn_of = AssertionRewritingHook._warn_already_imported

    def warn_unless_excused(hook: AssertionRewritingHook, name: str) -> None:
        if name.partition(".")[0] not in packages:
            warn_of(hook, name)

    patch(AssertionRewritingHook, "_warn_already_imported", warn_unless_excused)


def collect_despite_last_failed(config: pytest.Config) -> None:
    """``--lf`` skips files while collecting, to save time. Without that, it still deselects."""
    if config.pluginmanager.has_plugin("lfplugin-collwrapper"):
        config.pluginmanager.unregister(name="lfplugin-collwrapper")


def around_conftests(
    config: pytest.Config, around: Callable[[Path, Callable[[], ModuleType]], ModuleType]
) -> None:
    """Whenever pytest wants a conftest.py, ``around`` gets its path and the way to load it."""
    load = config.pluginmanager._importconftest

    def load_through(path: Path, *arguments: Any, **keywords: Any) -> ModuleType:
        return around(path, partial(load, path, *arguments, **keywords))

    patch(config.pluginmanager, "_importconftest", load_through)


def forget_conftests(config: pytest.Config, stand_ins: Sequence[ModuleType]) -> None:
    """Have pytest load again the conftest.py files for which it was given these."""
    by_folder = config.pluginmanager._dirpath2confmods
    for folder, modules in list(by_folder.items()):
        if any(module in stand_ins for module in modules):
            del by_folder[folder]


def mark_expression(text: str) -> Callable[[Any], bool]:
    """The value of ``-m``, as a function of a function that says whether a case has a mark."""
    from _pytest.mark import _parse_expression

    return _parse_expression(text, "Wrong expression passed to '-m'").evaluate


def is_expected_to_fail(item: pytest.Item) -> bool:
    """The marker alone does not say whether its condition holds."""
    from _pytest.skipping import xfailed_key

    return bool(item.stash.get(xfailed_key, None)) and not item.config.getoption("runxfail")


def verdict_of_marks(item: pytest.Item) -> str | None:
    """``skip`` or ``xfail`` if the case has such a mark and its condition holds."""
    from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks

    try:
        owners = (getattr(item, "cls", None), getattr(item, "function", None))
        unittest_skips = any(getattr(owner, "__unittest_skip__", False) for owner in owners)
        if evaluate_skip_marks(item) or unittest_skips:
            return "skip"
        return "xfail" if evaluate_xfail_marks(item) else None
    except (Exception, pytest.fail.Exception):
        return "error"  # a condition that cannot be evaluated, which running the case will report


def remember_as_not_new(config: pytest.Config, nodeids: Sequence[str]) -> None:
    """pytest notes the ids for ``--nf`` in the workers, but saves only the controller's."""
    if plugin := config.pluginmanager.getplugin("nfplugin"):
        vars(plugin)["cached_nodeids"].update(nodeids)


def show_as_collected(config: pytest.Config, count: int) -> None:
    """Have the last line say what it would under ``--collect-only``."""
    config.option.collectonly = True
    if terminal := config.pluginmanager.getplugin("terminalreporter"):
        vars(terminal)["_numcollected"] = count


def silence_terminal(config: pytest.Config) -> None:
    """A worker has a terminal reporter of its own, which shows once its stdout is let through."""
    if config.pluginmanager.has_plugin("terminalreporter"):
        # It is written until the process ends.
        nowhere = open(os.devnull, "w", encoding="utf-8")  # noqa: SIM115
        patch(config.get_terminal_writer(), "_file", nowhere)


def before_each_write(config: pytest.Config, call: Callable[[], None]) -> TextIO | None:
    """Have pytest make ``call`` before it writes to its terminal. Returns the terminal's stream."""
    if not config.pluginmanager.has_plugin("terminalreporter"):
        return None
    writer = config.get_terminal_writer()
    stream = writer._file

    class Announcing:
        def write(self, text: str) -> int:
            call()
            return stream.write(text)

        def __getattr__(self, name: str) -> object:
            return getattr(stream, name)

    patch(writer, "_file", Announcing())
    return stream


def read_capture_with(config: pytest.Config, take: Callable[[int, int], str]) -> list[int]:
    """Have ``take(number, fd)`` read and empty the files that capture stdout and stderr.

    Returns their descriptors.
    """
    manager: Any = config.pluginmanager.getplugin("capturemanager")
    if not (manager and config.getoption("capture") == "fd"):
        return []
    streams = manager._global_capturing.out, manager._global_capturing.err
    for number, stream in enumerate(streams):
        patch(stream, "snap", partial(take, number, stream.tmpfile.fileno()))
    return [stream.tmpfile.fileno() for stream in streams]


def status_after(error: BaseException) -> int:
    """The status with which the process exits when ``error`` escapes from a hook."""
    if isinstance(error, SystemExit):
        if error.code is None:
            return 0
        return error.code if isinstance(error.code, int) else 1
    if isinstance(error, pytest.UsageError):
        return pytest.ExitCode.USAGE_ERROR
    caught_by_pytest = {"ConftestImportFailure": 4, "PluginImportFailure": 3}
    return caught_by_pytest.get(type(error).__name__, 1)


# ---- Fixtures ----


def fixture_definitions(item: pytest.Item) -> Mapping[str, Sequence[pytest.FixtureDef[Any]]]:
    """By name, with the one that applies last. The parameters of one function share this object."""
    information = getattr(item, "_fixtureinfo", None)  # not every kind of item has it
    return information.name2fixturedefs if information else {}


@contextmanager
def late_nextitem(
    config: pytest.Config, choose: Callable[[], pytest.Item | None]
) -> Iterator[None]:
    """Have teardown hooks get a ``nextitem`` that is chosen only when the teardown begins."""
    from _pytest import runner

    original: Any = runner.call_and_report

    def call_and_report(item: pytest.Item, when: str, log: bool = True, **arguments: Any) -> Any:
        is_ours = item.config is config  # a test may run a session of its own
        if is_ours and arguments.get("nextitem") is not None:
            arguments["nextitem"] = choose()
        return original(item, when, log, **arguments)

    patch(runner, "call_and_report", call_and_report)
    try:
        yield
    finally:
        runner.call_and_report = original


def run_only_once(item: pytest.Item, nextitem: pytest.Item | None) -> bool:
    """pytest's own protocol for a case, past any plugin that would repeat or fork it."""
    from _pytest import runner

    return runner.pytest_runtest_protocol(item, nextitem)


def has_fixtures_up(item: pytest.Item) -> bool:
    return bool(item.session._setupstate.stack)


def tear_down_for(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    """Tear down the fixtures that ``nextitem`` does not share."""
    item.session._setupstate.teardown_exact(nextitem)


# ---- Reports ----


def is_subtest(report: pytest.TestReport) -> bool:
    """Told by the class's name, since pytest 9 and pytest-subtests each have their own class."""
    kind = type(report)
    if kind is pytest.TestReport:
        return False
    return any(base.__name__.lower() == "subtestreport" for base in kind.__mro__)


def subtest_name(report: pytest.TestReport) -> str:
    """Such as ``(dtype='fp16')``."""
    return (report.head_line or "").removeprefix(report.location[2]).strip()


def crash_message(report: pytest.TestReport | pytest.CollectReport) -> str:
    """The exception alone. A whole traceback shows arguments and locals, which may be secret."""
    if crash := getattr(report.longrepr, "reprcrash", None):
        return str(crash.message)
    return str(report.longrepr or "")


def prefix_message(report: pytest.TestReport, prefix: str) -> None:
    """Change what ``crash_message`` and pytest's short summary say."""
    if crash := getattr(report.longrepr, "reprcrash", None):
        crash.message = prefix + crash.message
    else:
        report.longrepr = f"{prefix}{report.longrepr}"


def is_strict_xpass(report: pytest.TestReport) -> bool:
    return isinstance(report.longrepr, str) and report.longrepr.startswith("[XPASS(strict)]")


def skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    if not isinstance(report.longrepr, (tuple, list)):
        return ""
    reason = report.longrepr[2]  # after the path and the line
    return str(reason).removeprefix("Skipped: ")


def traceback_places(report: pytest.TestReport) -> Iterator[tuple[str, int]]:
    traceback = getattr(report.longrepr, "reprtraceback", None)
    for entry in getattr(traceback, "reprentries", ()):
        if place := getattr(entry, "reprfileloc", None):
            yield str(place.path), place.lineno
    # This is all that --tb=line, no and native leave.
    if crash := getattr(report.longrepr, "reprcrash", None):
        yield str(crash.path), crash.lineno


def warn(config: pytest.Config, text: str, file: str = "ciresults") -> None:
    """Put ``text`` in the warnings summary and the journal. No filter hides or raises it."""
    from warnings import WarningMessage

    message = WarningMessage(pytest.PytestWarning(text), pytest.PytestWarning, file, 0)
    config.hook.pytest_warning_recorded.call_historic(
        kwargs={"warning_message": message, "when": "config", "nodeid": "", "location": None}
    )
