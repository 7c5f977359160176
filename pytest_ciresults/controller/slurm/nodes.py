"""Turning a job's nodes into xdist's specs, one for each worker."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import cycle, islice, zip_longest
from typing import TYPE_CHECKING

import pytest

from ...compat import execnet
from ...util.errors import CiResultsError, NoDeviceError
from ...util.open_files import allow_open_files
from ...util.text import counted, some_of
from ...util.threads import side_by_side
from ..hosts import TIME_TO_ANSWER, HostFinder, why_unreachable
from ..terminal import say
from . import on_node
from .checkout import check_sample, sample_of_checkout
from .step import Step, job_variables

if TYPE_CHECKING:
    from ..hosts import HostLink
    from ..launch import Launch


def specs_for_job(config: pytest.Config, launch: Launch, finder: HostFinder) -> list[execnet.Spec]:
    """Starts a step on each other node, and counts the devices there.

    A node without the devices is left out. Any other trouble with a node is an error.
    """
    job = launch.slurm_job
    assert job
    allow_open_files(len(job.nodes))
    steps: list[Step] = []
    config.add_cleanup(partial(_end, steps))
    for node in job.other_nodes:
        steps.append(Step(job.id, node))
    meet = partial(_meet, finder, sample_of_checkout(config))
    met: dict[str, HostLink | Exception] = {}
    if job.own_node and (own := launch.local or launch.lack_of_devices):
        met[job.own_node] = own
    met.update(zip((step.node.name for step in steps), side_by_side(meet, steps)))
    hosts = _usable_hosts(config, met)
    workers = launch.workers_asked or _devices_of(hosts)
    workers = min(workers, config.option.maxprocesses or workers)
    if unused := [host.facts.name for host in hosts[workers:]]:
        say(config, f"ciresults: no case runs on {_nodes(unused)}: -n asks for too few workers")
        del hosts[workers:]
    devices = _devices_of(hosts)
    say(config, f"ciresults: Slurm job {job.id}: {_extent(len(hosts), devices, workers)}")
    # xdist's schedulers and other plugins count the workers by these.
    config.option.numprocesses = workers
    config.option.tx = ["popen"] * workers
    routes = (None if host.is_local else host.agent_gateways[0].spec.via for host in _turns(hosts))
    return [execnet.worker_spec(finder.group, via) for via in islice(routes, workers)]


def _meet(finder: HostFinder, sample: Mapping[str, int], step: Step) -> HostLink:
    try:
        proxy = step.connect(finder.group)
        channel = step.lifeline = proxy.remote_exec(on_node)
        channel.send((job_variables(os.environ), list(sample)))
        check_sample(sample, channel.receive(TIME_TO_ANSWER))
    except execnet.connection_errors() as error:
        raise CiResultsError(f"{why_unreachable(error)}; check the node with sinfo") from error
    return finder.meet(execnet.spec_behind(proxy.id), step.node.name)


def _usable_hosts(config: pytest.Config, met: Mapping[str, HostLink | Exception]) -> list[HostLink]:
    hosts = []
    lacks: defaultdict[str, list[str]] = defaultdict(list)
    errors: defaultdict[str, list[str]] = defaultdict(list)
    for name, outcome in met.items():
        if isinstance(outcome, NoDeviceError):
            lacks[str(outcome)].append(name)
        elif isinstance(outcome, CiResultsError):
            errors[str(outcome)].append(name)
        elif isinstance(outcome, Exception):
            raise outcome
        else:
            hosts.append(outcome)
    if errors or not hosts:
        cause, names = next(iter((errors or lacks).items()))
        raise CiResultsError(f"on {_nodes(names)}: {cause}")
    for cause, names in lacks.items():
        say(config, f"ciresults: no worker runs on {_nodes(names)}: {cause.partition(';')[0]}")
    return hosts


def _devices_of(hosts: Sequence[HostLink]) -> int:
    return sum(len(host.facts.pool.ids) for host in hosts)


def _nodes(names: Sequence[str]) -> str:
    return f"{'node' if len(names) == 1 else 'nodes'} {some_of(names)}"


def _extent(nodes: int, devices: int, workers: int) -> str:
    extent = f"{counted(devices, 'device')} on {counted(nodes, 'node')}"
    return (
        extent if workers == devices else f"{extent}, and -n asks for {counted(workers, 'worker')}"
    )


def _turns(hosts: Sequence[HostLink]) -> Iterator[HostLink]:
    """Each host once for each of its devices, over and over.

    They take turns, so that fewer workers than devices still use the cores of all nodes.
    """
    rounds = zip_longest(*([host] * len(host.facts.pool.ids) for host in hosts))
    return cycle([host for hosts_left in rounds for host in hosts_left if host])


def _end(steps: Sequence[Step]) -> None:
    for step in steps:
        step.cancel()
    for step in steps:
        step.wait()
