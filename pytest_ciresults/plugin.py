"""The pytest11 entry point. It declares options, hooks and fixtures, and loads the rest only when asked."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

from . import hookspec
from .config import options
from .config.settings import settings_of

if TYPE_CHECKING:
    from .devices.assignment import CiDevice
    from .watchpoints.plugin.fixture import GoldenWatchpoints

MARKERS = (
    "ci_needs(devices=1, isolate=False, timeout=None): run on this many devices (or 'all'), "
    "in a fresh process, or within this many seconds.",
    *(f"level{number}: record Case Level level{number}." for number in range(5)),
    "onecard: run on one device.",
    "env_onecard: run on one device.",
    "allcards: run on all devices of a host.",
    "env_single: run on all devices of a host.",
)


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspec)


def pytest_addoption(parser: pytest.Parser) -> None:
    options.declare(parser)


# The innermost wrapper: output is being captured, and neither pytest-cov nor conftest.py has begun.
@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    if not settings_of(early_config).active:
        return (yield)
    if os.name != "posix":
        raise pytest.UsageError("the --ci-* and --golden-* options need a POSIX system; on Windows, use WSL")
    from . import wiring

    wiring.before_conftests(early_config)
    try:
        return (yield)
    except Exception as error:
        if not isinstance(error, pytest.UsageError):  # a conftest.py cannot be imported
            wiring.after_failure(early_config, early_config.known_args_namespace, pytest.ExitCode.USAGE_ERROR)
        raise


# A wrapper, to come before xdist turns -n into workers.
@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, int, int]:
    if not settings_of(config).active:
        return (yield)
    from . import wiring

    wiring.before_workers(config)
    status = yield
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.USAGE_ERROR):
        wiring.after_failure(config, config.option, status)
    return status


def pytest_configure(config: pytest.Config) -> None:
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)
    if settings_of(config).active:
        from . import wiring

        wiring.configure(config)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config: pytest.Config) -> None:
    from .watchpoints.plugin.ledger import ledger_of

    ledger_of(config)  # only the controller can see two workers' tests claim one golden


@pytest.fixture
def golden_watchpoints(request: pytest.FixtureRequest) -> GoldenWatchpoints:
    """Compares watchpoint hits with golden/<test name>_expected.json: call .check(hits)."""
    from .watchpoints.plugin.fixture import GoldenWatchpoints

    return GoldenWatchpoints(request.node)


@pytest.fixture
def ci_device(request: pytest.FixtureRequest) -> Iterator[CiDevice]:
    """The case's device ids, their platform, and a TCP port that no other running case has."""
    from .devices.assignment import CiDevice, reserved_port
    from .placement import placement_of

    placement = placement_of(request.config)
    with reserved_port() as port:
        yield CiDevice(placement.devices, placement.platform, port)
