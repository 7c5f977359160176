"""How the experiments differ from the recorded run, which a verdict must be read with."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ..results.ci_job import changed_names
from ..results.records import Inputs, Run
from ..util.text import counted, some_of
from .setting import Setting

# The experiments have their own values of these.
_OF_AN_EXPERIMENT = ("PYTHONHASHSEED", "-p", "--config-file", "-c")


def differences(setting: Setting, here: Run | None) -> Iterator[str]:
    """``here`` is what an experiment has recorded."""
    failure = setting.failure
    run = failure.run
    yield from _of_machine(setting, here)
    if here:
        yield from _of_code(run, here)
    if here and run.inputs and here.inputs:
        yield from _of_inputs(run.inputs, here.inputs)
    for option in setting.missing_options:
        yield f"the journal withholds {option}; give it in PYTEST_ADDOPTS"
    if left_out := len(failure.circumstances()) - len(setting.circumstances):
        yield f"{left_out} of the run's other cases and files were left out, or are not here"


def _of_machine(setting: Setting, here: Run | None) -> Iterator[str]:
    failure = setting.failure
    stay = failure.stay
    name = next((host.name for host in failure.run.hosts if host.ip == stay.ip), None)
    if name and name.partition(".")[0] != setting.suite.host.partition(".")[0]:
        yield f"it failed on {name}, and this is {setting.suite.host}, so its card was not tried"
    elif setting.devices and set(setting.own_devices) != set(stay.devices):
        yield f"it failed on device {'+'.join(stay.devices)}, which was not tried"
    if failure.host and len(setting.own_devices) < len(stay.devices):
        had = counted(len(stay.devices), "device")
        yield f"it had {had}, and has {len(setting.own_devices) or 'none'} here"
    if here and here.hosts and here.hosts[0].env_type != failure.case.env_type:
        yield f"the Env Type was {failure.case.env_type}, and is {here.hosts[0].env_type}"


def _of_code(run: Run, here: Run) -> Iterator[str]:
    if run.commit and here.code and run.commit != here.code.commit:
        yield f"the commit was {run.commit[:12]}, and is {here.code.commit[:12]}"
    elif run.code and here.code and run.code.changes != here.code.changes:
        yield "the uncommitted changes differ"
    if run.versions.get("python") != here.versions.get("python"):
        yield f"Python was {run.versions.get('python')}, and is {here.versions.get('python')}"


def _of_inputs(there: Inputs, here: Inputs) -> Iterator[str]:
    if names := changed_names(_shared(there.options), _shared(here.options)):
        yield f"options differ: {names}"
    if not there.packages:  # a run that appends records neither these nor its variables
        return
    packages = [
        f"{name} ({there.packages.get(name, 'absent')}, now {here.packages.get(name, 'absent')})"
        for name in sorted({name for name, _ in there.packages.items() ^ here.packages.items()})
    ]
    if packages:
        yield f"packages differ: {some_of(packages, 8)}"
    if names := changed_names(_shared(there.variables), _shared(here.variables)):
        yield f"environment variables differ: {names}"


def _shared(digests: Mapping[str, str]) -> dict[str, str]:
    return {name: digest for name, digest in digests.items() if name not in _OF_AN_EXPERIMENT}
