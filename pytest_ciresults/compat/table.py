"""The non-public parts that we use, by what needs them. They are checked before their first use.

Recording needs none of them to write every row. Where ``Use`` calls something an extra, a run goes on
without it if one of its parts is gone.
"""

from __future__ import annotations

from enum import Enum
from functools import cache
from importlib import import_module
from types import FunctionType
from typing import Any


class Use(Enum):
    OWN_WORKERS = "starting workers and fresh processes"
    OWN_LOOP = "handing a worker its cases"
    WATCHDOGS = "ending a worker from outside"
    WAKING = "acting between xdist's events"
    MARKS = "finding the cases that need all devices"
    CAPTURE = "--ci-logs"
    # The rest are extras.
    UNCOUNTED_KILLS = "keeping a timeout out of --max-worker-restart"
    NO_NEEDLESS_WORKERS = "ending a run whose last worker hangs"
    SENDING_TO_THE_DEAD = "going on when a worker dies just before it gets cases"
    LOST_HOSTS = "a summary, or a plain error, when a host is lost"
    WHOLE_MESSAGES = "several threads on one socket"
    DESCRIPTORS = "MPI in a worker under MPICH"
    SCOPE_SCHEDULERS = "going on after a crash under --dist loadfile"
    FIXTURES = "knowing which cases share a fixture"
    ANY_TEXT = "sending a message with a lone surrogate"
    TERMINAL = "one summary under -s, and the live status"
    NEW_FIRST = "--nf after a run with workers"
    OWN_OPTIONS = "the options of a pytest that a test starts"
    XFAILED = "keeping the hits of an xfail out of its golden"
    COVERAGE = "measuring coverage in our own processes"
    SAVING_COVERAGE = "keeping the coverage of a process that is killed"
    LOG_FILE = "one --log-file for all processes"


class PluginUse(Enum):
    """The same for plugins that need not be installed."""

    ALLURE = "one Allure result for a case in a fresh process"
    BENCHMARK = "measuring benchmarks in a worker"
    CSV_ROWS = "a row in pytest-csv's file for a case that is killed"
    REGRESSION_INDEX = "an index of failed regression checks for each process"
    SCENARIOS = "--cucumberjson in a run with workers"
    SNAPSHOT_REPORTS = "finding unused snapshots in a run with workers"
    SNAPSHOT_WRITES = "keeping the new snapshots of a process that is killed"


_NODE = "xdist.workermanage:WorkerController"
_MANAGER = "xdist.workermanage:NodeManager"
_SESSION = "xdist.dsession:DSession"
_EVENTS = "workerready workerfinished errordown internal_error logstart logfinish testreport collectreport"

PARTS: dict[Use | PluginUse, dict[str, str]] = {
    Use.OWN_WORKERS: {
        _MANAGER: "group specs rsync_roots",
        _NODE: "setup putevent config channel gateway workerinput",
        # We take the events that xdist's own loop would, and its handlers show what they are called.
        _SESSION: " ".join(
            [
                "nodemanager",
                "worker_warning_recorded",
                *(f"worker_{event}" for event in _EVENTS.split()),
            ]
        ),
    },
    Use.OWN_LOOP: {
        "xdist.remote:WorkerInteractor": "item_index",
        "_pytest.runner": "call_and_report pytest_runtest_protocol",
        "_pytest.runner:SetupState": "stack teardown_exact",
        "_pytest.main:Session": "_setupstate",
    },
    Use.WATCHDOGS: {
        "execnet.gateway_base:BaseGateway": "_io",
        "execnet.gateway_base:Popen2IO": "infile outfile",
        "execnet.multi:Group": "_gateways_to_join",
        _NODE: "channel",
    },
    Use.WAKING: {_SESSION: "queue loop_once shuttingdown worker_testreport"},
    Use.MARKS: {"_pytest.skipping": "evaluate_skip_marks evaluate_xfail_marks"},
    Use.CAPTURE: {
        "_pytest.capture:CaptureManager": "_global_capturing",
        "_pytest.capture:MultiCapture": "out err",
        "_pytest.capture:FDCapture": "snap tmpfile",
    },
    Use.UNCOUNTED_KILLS: {_SESSION: "_failed_nodes_count"},
    Use.NO_NEEDLESS_WORKERS: {
        _SESSION: "_active_nodes _clone_node sched shuttingdown triggershutdown"
    },
    Use.SENDING_TO_THE_DEAD: {_NODE: "sendcommand"},
    Use.LOST_HOSTS: {
        "execnet.multi:Group": "_gateways_to_join",
        _MANAGER: "setup_node",
        _SESSION: "_active_nodes nodemanager",
    },
    Use.WHOLE_MESSAGES: {
        "execnet.gateway_base:BaseGateway": "_io",
        "execnet.gateway_socket:SocketIO": "write",
    },
    Use.DESCRIPTORS: {
        "execnet.gateway_io:Popen2IOMaster": "popen",
        "execnet.gateway_base:Popen2IO": "infile",
    },
    Use.SCOPE_SCHEDULERS: {
        "xdist.scheduler.loadscope:LoadScopeScheduling": "assigned_work registered_collections _pending_of _reschedule"
    },
    Use.ANY_TEXT: {"xdist.remote:WorkerInteractor": "sendevent"},
    Use.TERMINAL: {"_pytest._io.terminalwriter:TerminalWriter": "_file"},
    Use.NEW_FIRST: {"_pytest.cacheprovider:NFPlugin": "cached_nodeids"},
    Use.OWN_OPTIONS: {"_pytest.config:Config": "_parser"},
    Use.XFAILED: {"_pytest.skipping": "xfailed_key"},
    Use.COVERAGE: {
        "coverage:Coverage": "_warn_no_data _warn_unimported_source",
        "pytest_cov.plugin:CovPlugin": "cov_controller start",
        "pytest_cov.engine:DistMaster": "configure_node testnodedown cov topdir",
    },
    Use.FIXTURES: {
        "_pytest.python:Function": "_fixtureinfo",
        "_pytest.fixtures:FuncFixtureInfo": "name2fixturedefs",
    },
    Use.SAVING_COVERAGE: {
        "coverage:Coverage": "_collector",
        "coverage.collector:Collector": "flush_data",
        "pytest_cov.engine:DistWorker": "is_collocated",
    },
    Use.LOG_FILE: {"_pytest.logging:LoggingPlugin": "log_file_handler"},
    PluginUse.ALLURE: {
        "allure_pytest.listener:AllureListener": "allure_logger",
        "allure_commons.reporter:AllureReporter": "close_test drop_test get_test",
    },
    PluginUse.BENCHMARK: {
        "pytest_benchmark.plugin": "BenchmarkSession",
        "pytest_benchmark.session:BenchmarkSession": "benchmarks",
        "pytest_benchmark.stats:Metadata": "as_dict cprofile_stats has_error iterations stats",
        "pytest_benchmark.stats:Stats": "data",
        "pytest_benchmark.utils": "safe_dumps",
    },
    PluginUse.CSV_ROWS: {"pytest_csv._reporter:CSVReporter": "_columns _rows"},
    PluginUse.REGRESSION_INDEX: {
        "pytest_regressions._artifacts": "_RECORDER_KEY",
        "pytest_regressions._artifacts:ArtifactsRecorder": "_index",
    },
    PluginUse.SCENARIOS: {"pytest_bdd.reporting": "ReportContext test_report_context_registry"},
    PluginUse.SNAPSHOT_REPORTS: {
        "syrupy.session:SnapshotSession": "_merge_worker_reports _selected_items _worker_reports",
        "syrupy.report:SnapshotReport": "_invalidate_selection_caches collected_items selected_items",
    },
    PluginUse.SNAPSHOT_WRITES: {"syrupy.session:SnapshotSession": "flush_snapshot_write_queue"},
}

_DISTRIBUTIONS = {"xdist": "pytest-xdist", "_pytest": "pytest"}


def works(use: Use | PluginUse) -> bool:
    return _first_missing(use) is None


def works_on(instance: object, use: Use) -> bool:
    """More exact than ``works``: a class's methods may still mention a name that has moved to another object."""
    classes = (f"{base.__module__}:{base.__name__}" for base in type(instance).__mro__)
    names = (name for place in classes for name in PARTS[use].get(place, "").split())
    return works(use) and all(hasattr(instance, name) for name in names)


def complaint(*uses: Use | PluginUse) -> str | None:
    """One line for the user, if any of ``uses`` lacks a part."""
    for use in uses:
        if part := _first_missing(use):
            from importlib.metadata import version

            package = part.partition(".")[0]
            package = _DISTRIBUTIONS.get(package, package)
            return (
                f"{package} {version(package)} has no {part}, which pytest-ciresults needs for {use.value}; "
                f"install an earlier {package} or a later pytest-ciresults. "
                "--ci-csv still works, alone or with -n, and --ci-devices with --dist=load --ci-no-widen"
            )
    return None


@cache
def _first_missing(use: Use | PluginUse) -> str | None:
    for place, names in PARTS[use].items():
        module, _, class_name = place.partition(":")
        try:
            owner = (
                getattr(import_module(module), class_name) if class_name else import_module(module)
            )
        except (ImportError, AttributeError):
            return place.replace(":", ".")
        known = {*dir(owner), *(_names_in_methods(owner) if class_name else ())}
        for name in names.split():
            if name not in known:
                return f"{place.replace(':', '.')}.{name}"
    return None


def _names_in_methods(owner: Any) -> set[str]:
    """An instance's attributes are not on its class, but the methods that use them know their names."""
    methods = (
        each
        for base in owner.__mro__
        for each in vars(base).values()
        if isinstance(each, FunctionType)
    )
    return {name for method in methods for name in method.__code__.co_names}


def patch(owner: object, name: str, replacement: object) -> None:
    """Replace an attribute. Setting one that nothing reads any more would fail in silence, so this raises."""
    if not hasattr(owner, name):
        raise AttributeError(
            f"pytest-ciresults cannot replace {name} of {owner!r}, which has no such attribute"
        )
    setattr(owner, name, replacement)
