"""What a run is given beside its code: options, packages and environment variables.

Everything counts unless it is known not to decide a verdict. To count one thing too many costs a
run that starts afresh and says why. To count one too few would pass cases that never ran.
This plugin's own options are all known, and count only if ``_OWN_SELECTING_OPTIONS`` lists them.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import translate
from zlib import crc32

import pytest

from ..compat.pytest import changed_options
from ..config.settings import OPTIONS, settings_of
from ..results.records import Inputs
from ..util.secrets import is_secret, masked
from ..util.text import storable

# Options are named by their flags and ini keys. These only say how a run is shown, reported,
# spread or stopped.
_NEUTRAL_OPTIONS = """
    --verbose --verbosity --quiet --no-header --no-summary --no-fold-skipped --force-short-summary
    --report-chars -r --disable-*warnings --showlocals --tb --xfail-tb --show-capture --full-trace
    --color --code-highlight --durations* --capture -s --pastebin --debug --trace-config
    --setup-show --pdb* --trace --basetemp --cache-clear --exitfirst --maxfail --failed-first
    --new-first --continue-on-collection-errors --rootdir --fail-on-flaky --log-cli-* --log-file*
    --log-disable --junit* --html --self-contained-html --css --json-report* --report-log*
    --alluredir --clean-alluredir --csv --csv-* --cov --cov-* --no-cov --no-cov-* --instafail
    --metadata --store-durations --numprocesses --maxprocesses --max-worker-restart --dist
    --distload -d --tx --px --testrunuid --maxschedchunk --ramp --rsync* cache_dir junit_* log_cli*
    log_file* console_output_style
"""
# These choose cases, or limit them. A run with other such options is still the same job.
_SELECTING_OPTIONS = """
    paths -k -m --keyword --markexpr --deselect --ignore --ignore-glob --pyargs --last-failed*
    --stepwise* --splits --group --splitting-algorithm --timeout* --session-timeout --reruns*
    --only-rerun --*-seed
"""
# Those of the above that a single case can feel.
_LIMITING_OPTIONS = "--timeout* --*-seed"
_OWN_SELECTING_OPTIONS = (
    "--ci-timeout",
    "--ci-isolate",
    "--ci-standalone",
    "--ci-skip-unmet",
    "--ci-widen",
    "--golden-",
)
# These tell of the terminal, the machine, the devices or the attempt, so they change with a rerun.
_NEUTRAL_VARIABLES = """
    _ PWD OLDPWD SHLVL PS[0-4] PROMPT* HIST* TERM TERM_* COLORTERM COLUMNS LINES LS_COLORS NO_COLOR
    FORCE_COLOR PY_COLORS DISPLAY WINDOW WINDOWID STY TMUX* ITERM_* VSCODE_* SSH_* SUDO_*
    XDG_SESSION_* XDG_RUNTIME_DIR DBUS_* HOST HOSTNAME TMP TEMP TMPDIR INVOCATION_ID JOURNAL_STREAM
    SYSTEMD_EXEC_PID MEMORY_PRESSURE_* PYTHONUNBUFFERED PYTEST_ADDOPTS PYTEST_VERSION
    PYTEST_CURRENT_TEST PYTEST_XDIST_* PYTEST_CIRESULTS_* COV_CORE_* *_VISIBLE_DEVICES
    ZE_AFFINITY_MASK GPU_DEVICE_ORDINAL DEVICE_ID GITHUB_* GITLAB_* JENKINS_* HUDSON_* BUILDKITE*
    NODE_NAME SLURM_* SLURMD_* SRUN_* PMI_* PMIX_* KUBERNETES_* *_SERVICE_HOST *_SERVICE_PORT*
"""
# The same, by the variable that shows each CI system. Elsewhere these names may be a suite's own.
_NEUTRAL_IN_CI = {
    "GITHUB_RUN_ID": "RUNNER_* ACTIONS_* ImageVersion",
    "GITLAB_CI": """
        FF_* CI_JOB_* CI_RUNNER_* CI_BUILD* CI_CONCURRENT_* CI_PIPELINE_* CI_PROJECT_*
        CI_REPOSITORY_URL CI_SERVER_* CI_*_ENVIRONMENT
    """,
    "JENKINS_URL": "NODE_LABELS EXECUTOR_NUMBER WORKSPACE WORKSPACE_TMP",
    "CIRCLECI": "CIRCLE_* BASH_ENV",
    "TF_BUILD": """
        AGENT_* VSTS_* PIPELINE_WORKSPACE BUILD_REPOSITORY_* BUILD_*DIRECTORY
        COMMON_TESTRESULTSDIRECTORY SYSTEM_JOB* SYSTEM_TASK* SYSTEM_*ATTEMPT SYSTEM_*DIRECTORY
        SYSTEM_WORKFOLDER
    """,
}
_OWN_NAMES = frozenset(name for option in OPTIONS for name in (option.flag, option.key))
# Anything shorter, as in --model-key=llama-7b, names something and unlocks nothing.
_SHORTEST_KEY = 20


def inputs_of(config: pytest.Config, environ: Mapping[str, str]) -> Inputs:
    """Call this before a plugin can change ``config.option``. ``environ`` is as pytest got it."""
    settings = settings_of(config)
    ignored = _matcher(settings.ci_job_ignore)
    neutral = _matcher(_NEUTRAL_OPTIONS.split())
    selecting = _matcher(_SELECTING_OPTIONS.split())
    options = {}
    selection = {}
    for name, value in _options_of(config).items():
        if ignored.match(name) or ignored.match(name.lstrip("-")):
            continue
        if selecting.match(name) or name.startswith(_OWN_SELECTING_OPTIONS):
            selection[name] = _digest(config, name, value)
        elif not neutral.match(name):
            options[name] = _digest(config, name, value)
    if settings.ci_csv_append:
        # Such a run cannot be resumed, and its file may get thousands of calls.
        return Inputs(options, selection, {}, {})
    packages = {name: version for name, version in _packages().items() if not ignored.match(name)}
    of_ci = [patterns for sign, patterns in _NEUTRAL_IN_CI.items() if sign in environ]
    patterns = " ".join([_NEUTRAL_VARIABLES, *of_ci, *settings.ci_job_ignore])
    neutral_variables = _matcher(patterns.split())
    variables = {
        storable(name): _digest(config, name, value)
        for name, value in environ.items()
        if not neutral_variables.match(name)
    }
    return Inputs(options, selection, packages, variables)


def can_change_a_verdict(name: str, ignored: Iterable[str] = ()) -> bool:
    """Of an option or an ini key, for a case that is run by itself. Our own are told elsewhere."""
    if _matcher(_LIMITING_OPTIONS.split()).match(name):
        return True
    harmless = _matcher([*_NEUTRAL_OPTIONS.split(), *_SELECTING_OPTIONS.split(), *ignored])
    is_ours = name in _OWN_NAMES or name.startswith("--ci-no-")
    return not (is_ours or harmless.match(name) or harmless.match(name.lstrip("-")))


def _options_of(config: pytest.Config) -> dict[str, str]:
    options = changed_options(config)
    overridden = config.getoption("override_ini", None) or ()
    options.pop("--override-ini", None)
    for entry in overridden:
        key, _, text = entry.partition("=")
        options[key] = text
    # Our own count by their values, wherever those come from.
    options = {name: value for name, value in options.items() if name not in _OWN_NAMES}
    for option in OPTIONS:
        value = getattr(settings_of(config), option.key)
        if option.flag.startswith(_OWN_SELECTING_OPTIONS) and value != option.default:
            options[option.flag] = value
    return {storable(name): _as_text(value) for name, value in options.items()}


def _as_text(value: object) -> str:
    if isinstance(value, (set, frozenset)):  # their order differs from process to process
        return str(sorted(map(str, value)))
    return str(value)


def _digest(config: pytest.Config, name: str, value: str) -> str:
    """Enough to notice a change, too little to tell the value. Any secret gives the same."""
    variable = name.strip("-").replace("-", "_").upper()
    is_a_name = variable.endswith("_KEY") and len(value) < _SHORTEST_KEY
    if is_secret(variable, value) and not is_a_name:
        return ""
    # Another runner has the checkout in another folder.
    portable = value.replace(str(config.rootpath), "")
    return f"{crc32(storable(masked(portable, ())).encode()):08x}"


def _matcher(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)) or "(?!)")


def _packages() -> dict[str, str]:
    """By the names of their metadata folders. importlib.metadata opens each, which is slow."""
    packages: dict[str, str] = {}
    for folder in sys.path:
        with suppress(OSError):
            for entry in os.listdir(folder or "."):
                if entry.endswith(".dist-info"):
                    name, _, version = storable(entry.removesuffix(".dist-info")).partition("-")
                    packages.setdefault(name.lower(), version)
    return packages
