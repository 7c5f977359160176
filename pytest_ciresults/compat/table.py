"""The non-public parts that we use, by what needs them.

The tests check that every part is there, so they fail on a release that has dropped one. At run
time a part is checked only where the comments in ``Use`` and ``PluginUse`` say so.
"""

from __future__ import annotations

from enum import Enum
from functools import cache
from importlib import import_module
from types import FunctionType


class Use(Enum):
    """What needs parts of pytest, xdist, execnet or pytest-cov."""

    # A run that needs one of these and lacks a part is refused, with a `complaint`.
    OWN_WORKERS = "starting workers and fresh processes"
    OWN_LOOP = "handing a worker its cases"
    WATCHDOGS = "ending a worker from outside"
    WAKING = "acting between xdist's events"
    MARKS = "finding the cases that need all devices"
    CAPTURE = "--ci-logs"
    STANDALONE = "--ci-standalone"
    SLURM = "reaching the other nodes of a Slurm job"
    # Recording under -n must survive any xdist, so it does without these if a part is gone.
    UNCOUNTED_KILLS = "keeping a timeout out of --max-worker-restart"
    NO_NEEDLESS_WORKERS = "ending a run whose last worker hangs"
    SENDING_TO_THE_DEAD = "going on when a worker dies just before it gets cases"
    LOST_HOSTS = "a summary, or a plain error, when a host is lost"
    SCOPE_SCHEDULERS = "going on after a crash under --dist loadfile"
    QUICK_EVENTS = "sending a worker's events quickly, and with any text"
    # Every supported release has these, and only the tests check them.
    WHOLE_MESSAGES = "several threads on one socket"
    BOOTSTRAP = "a quick start of a fork"
    DESCRIPTORS = "MPI in a worker under MPICH"
    FIXTURES = "knowing which cases share a fixture"
    TERMINAL = "one summary under -s, and the live status"
    EARLY_IMPORTS = "no warning of a plugin's package that a preloaded library imports"
    NEW_FIRST = "--nf after a run with workers"
    OWN_OPTIONS = "the options of a pytest that a test starts"
    XFAILED = "keeping the hits of an xfail out of its golden"
    COVERAGE = "measuring coverage in our own processes"
    SAVING_COVERAGE = "keeping the coverage of a process that is killed"
    TEMP_FOLDERS = "tmp_path behind a proxy"
    LOG_FILE = "one --log-file for all processes"


class PluginUse(Enum):
    """The same for plugins that need not be installed."""

    # A run that asks for its results and lacks a part is refused.
    BENCHMARK = "measuring benchmarks in a worker"
    # Older releases lack these, so the code asks `works` first.
    REGRESSION_INDEX = "an index of failed regression checks for each process"
    SCENARIOS = "--cucumberjson in a run with workers"
    SNAPSHOT_REPORTS = "finding unused snapshots in a run with workers"
    # Only the tests check these.
    ALLURE = "one Allure result for a case in a fresh process"
    CSV_ROWS = "a row in pytest-csv's file for a case that is killed"
    SNAPSHOT_WRITES = "keeping the new snapshots of a process that is killed"


_NODE = "xdist.workermanage:WorkerController"
_MANAGER = "xdist.workermanage:NodeManager"
_SESSION = "xdist.dsession:DSession"

# For each use: "module" or "module:Class", and the names that it must have.
PARTS: dict[Use | PluginUse, dict[str, str]] = {
    Use.OWN_WORKERS: {
        _MANAGER: "group specs rsync_roots",
        _NODE: "setup putevent config channel gateway workerinput",
        # We take the events that xdist's own loop would, and its handlers show their names.
        _SESSION: (
            "nodemanager worker_warning_recorded worker_workerready worker_workerfinished "
            "worker_errordown worker_internal_error worker_logstart worker_logfinish "
            "worker_testreport worker_collectreport"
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
        "execnet.gateway_io": "create_io",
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
    Use.STANDALONE: {
        "_pytest.config:PytestPluginManager": "_importconftest _dirpath2confmods",
        "_pytest.mark": "_parse_expression",
        "_pytest.terminal:TerminalReporter": "_numcollected",
    },
    Use.SLURM: {
        "execnet.gateway_bootstrap": "bootstrap",
        "execnet.gateway_io": "popen_bootstrapline",
        "execnet.gateway_io:Popen2IOMaster": "popen",
        "execnet.multi:Group": "_register",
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
    Use.BOOTSTRAP: {"execnet.gateway_io": "popen_bootstrapline"},
    Use.DESCRIPTORS: {
        "execnet.gateway_io:Popen2IOMaster": "popen",
        "execnet.gateway_base:Popen2IO": "infile",
    },
    Use.SCOPE_SCHEDULERS: {
        "xdist.scheduler.loadscope:LoadScopeScheduling": (
            "assigned_work registered_collections _pending_of _reschedule"
        )
    },
    Use.QUICK_EVENTS: {
        "xdist.remote:WorkerInteractor": "channel sendevent",
        _NODE: "process_from_remote",
    },
    Use.TERMINAL: {"_pytest._io.terminalwriter:TerminalWriter": "_file"},
    Use.EARLY_IMPORTS: {
        "_pytest.assertion.rewrite:AssertionRewritingHook": "_warn_already_imported"
    },
    Use.NEW_FIRST: {"_pytest.cacheprovider:NFPlugin": "cached_nodeids"},
    Use.OWN_OPTIONS: {
        "_pytest.config:Config": "_parser",
        "_pytest.config.argparsing:Parser": "_anonymous _groups",
    },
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
    Use.TEMP_FOLDERS: {"_pytest.tmpdir:TempPathFactory": "_given_basetemp _retention_policy"},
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
        "syrupy.report:SnapshotReport": (
            "_invalidate_selection_caches collected_items selected_items"
        ),
    },
    PluginUse.SNAPSHOT_WRITES: {"syrupy.session:SnapshotSession": "flush_snapshot_write_queue"},
}

_DISTRIBUTIONS = {"xdist": "pytest-xdist", "_pytest": "pytest"}


def works(use: Use | PluginUse) -> bool:
    return _first_missing(use) is None


def works_on(instance: object, use: Use) -> bool:
    """More exact than ``works``: methods may still mention a name that another object now has."""
    names = []
    for base in type(instance).__mro__:
        place = f"{base.__module__}:{base.__name__}"
        names += PARTS[use].get(place, "").split()
    return works(use) and all(hasattr(instance, name) for name in names)


def complaint(*uses: Use | PluginUse) -> str | None:
    """One line for the user, if any of ``uses`` lacks a part."""
    for use in uses:
        if part := _first_missing(use):
            from importlib.metadata import version

            package = part.partition(".")[0]
            package = _DISTRIBUTIONS.get(package, package)
            return (
                f"{package} {version(package)} has no {part}, "
                f"which pytest-ciresults needs for {use.value}; "
                f"install an earlier {package} or a later pytest-ciresults. "
                "--ci-csv still works, alone or with -n, "
                "and --ci-devices with --dist=load --ci-no-widen"
            )
    return None


@cache
def _first_missing(use: Use | PluginUse) -> str | None:
    for place, names in PARTS[use].items():
        dotted_place = place.replace(":", ".")
        try:
            present = _names_at(place)
        except (ImportError, AttributeError):
            return dotted_place
        for name in names.split():
            if name not in present:
                return f"{dotted_place}.{name}"
    return None


def _names_at(place: str) -> set[str]:
    module_name, _, class_name = place.partition(":")
    module = import_module(module_name)
    if not class_name:
        return set(dir(module))
    owner = getattr(module, class_name)
    names = set(dir(owner))
    # An instance's attributes are not on its class, but the methods that use them name them.
    for base in owner.__mro__:
        for member in vars(base).values():
            if isinstance(member, FunctionType):
                names.update(member.__code__.co_names)
    return names


def patch(owner: object, name: str, replacement: object) -> None:
    """Replace an attribute. Raises if there is none, since nothing would read the replacement."""
    if not hasattr(owner, name):
        raise AttributeError(
            f"pytest-ciresults cannot replace {name} of {owner!r}, which has no such attribute"
        )
    setattr(owner, name, replacement)
