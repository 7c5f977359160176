"""Whether a new process is forked, and with which libraries."""

from __future__ import annotations

import os
import threading
from functools import partial
from typing import TYPE_CHECKING

import pytest
from msgspec.structs import replace

from ..compat.execnet import Spec, local_spec
from ..compat.plugins import measures_coverage
from ..compat.pytest import warn
from ..config.settings import settings_of
from ..protocol import messages
from ..protocol.forkserver import LibraryImport
from ..protocol.worker_config import Role, View
from ..util.text import one_line
from .fork_servers import ForkRequest, ForkServers
from .pinning import pinning_of
from .suite_imports import WHOLE_SUITE, Files, SuiteImports
from .threads import Threads

if TYPE_CHECKING:
    from ..protocol.forkserver import Libraries
    from ..util.environment import Variables
    from .cluster import Cluster
    from .event_queue import EventQueue
    from .library_cache import LibraryCache
    from .state.workers import Worker
    from .worker_start import Process


class Forking:
    """Joins what is known of the suite's imports to the fork servers.

    Trouble with a module that the user has named gives a warning. Any other only costs time, and
    is kept as the ``obstacle`` for the summary to name if that time is notable.

    All but ``python_for`` runs in the main thread.

    Attributes:
        allows_quick_exit: Whether a fork for particular cases may skip the teardown of what was
            preloaded. That is known once the suite has shown that it has no native code of its own.
        _prepared_hosts: Those whose fork servers have been started for the collected cases.
    """

    def __init__(
        self, config: pytest.Config, cluster: Cluster, queue: EventQueue, starts_workers: bool
    ) -> None:
        """``starts_workers`` is whether we start a run's first processes, and not xdist."""
        self._config = config
        self._cluster = cluster
        self._queue = queue
        self._threads = Threads(cluster)
        self._modules = settings_of(config).ci_preload
        self._cache: LibraryCache | None = None
        collects_whole_suite = starts_workers and not settings_of(config).ci_standalone
        if collects_whole_suite and self._modules is not None and hasattr(config, "cache"):
            from .library_cache import LibraryCache

            self._cache = LibraryCache(config)
        remembered = self._cache.libraries() if self._cache else None
        self._imports = SuiteImports(remembered or (() if self._modules else None))
        self._servers = ForkServers(config, self._post_complaint)
        self._complaints: dict[str, None] = {}
        self._prepared_hosts: set[int] = set()
        self._has_native_code = False
        self.allows_quick_exit = False

    @property
    def obstacle(self) -> str | None:
        return next(iter(self._complaints), self._imports.obstacle)

    # ---- New processes ----

    def libraries_for(self, worker: Worker, spec: Spec, is_first: bool = False) -> Libraries | None:
        """None if the process must be spawned. ``is_first`` is for a run's first workers."""
        if self._modules is None or spec.socket:
            return None
        if "PMI_FD" in os.environ:  # MPICH's launcher is reached through an inherited descriptor
            return None
        # A fork server's imports are not measured, so under pytest-cov the first workers spawn.
        if is_first and measures_coverage(self._config):
            return None
        if is_first and not self._modules and self._spare_cores(worker.host) >= 0:
            return None  # they then import side by side, which is quicker than a server and forks
        # A wrapper, such as numactl or srun, must run for each process.
        is_local = self._cluster.hosts[worker.host].is_local
        may_be_wrapper = spec.python and (is_local or " " in spec.python)
        if may_be_wrapper and not self._modules:
            return None
        return self._imports.guess(_files_of(worker))

    def _spare_cores(self, host: int) -> int:
        """Beside one for each slot."""
        cores = self._cluster.hosts[host].facts.cores
        return cores.usable - self._cluster.slots_on(host) if cores else 0

    def python_for(self, process: Process, libraries: Libraries) -> str | None:
        """What execnet must run in place of Python, if anything. It waits for a fork server."""
        of_rank = process.of_rank
        inherited = process.request.environment if process.request else {}
        removed = {name: value for name, value in of_rank.items() if value is None}
        request = ForkRequest(
            host=process.host,
            spec=process.spec,
            libraries=libraries,
            pinning={name: of_rank.get(name, value) for name, value in process.pinning.items()},
            shared={**process.spec.env, **inherited, **process.threads, **removed},
            own={**of_rank, "PYTEST_XDIST_WORKER": process.worker_id},
        )
        return self._servers.python_for(request, process.is_cancelled)

    # ---- What processes tell ----

    def note(self, worker: Worker, message: messages.FromWorker) -> None:
        if worker.is_fresh:
            return
        if isinstance(message, messages.Placed) and self._modules:
            self._expect_isolated_cases(worker)
        if isinstance(message, messages.FoundFile):
            self._expect_file(worker, message)
        if not isinstance(message, messages.Collected) or worker.role is Role.LISTER:
            return
        if worker.file:
            self._imports.note_file(_files_of(worker), message.libraries)
            self._has_native_code |= message.has_native_code
            self.allows_quick_exit = not self._has_native_code
            return
        if self._imports.of_suite is None:
            self.allows_quick_exit = not message.has_native_code
        self._imports.note_collection(message.libraries)
        if worker.role is Role.WARM and worker.host not in self._prepared_hosts:
            self._prepared_hosts.add(worker.host)
            self._expect_fresh_workers(worker, message)

    def note_withdrawal(
        self, worker: Worker, tried: Libraries, withdrawn: messages.Withdrawn
    ) -> None:
        self._imports.note_withdrawal(_files_of(worker), tried, withdrawn)

    def _expect_file(self, lister: Worker, found: messages.FoundFile) -> None:
        """The fork servers of the slots load while the files are collected, if there are cores."""
        libraries = tuple(map(LibraryImport, found.libraries))
        self._imports.note_file(frozenset({found.path}), libraries)
        if set(found.libraries) <= {"numpy"} or self._prepared_hosts:
            return
        for number, slot in enumerate(self._cluster.slots):
            host, device = slot.device
            self._prepared_hosts.add(host)
            if device in self._cluster.hosts[host].facts.pool.ids and self._spare_cores(host) > 0:
                like = replace(lister, slot=number, host=host, devices=(device,), file=found.path)
                self._start_server(like, self._threads.variables(number))

    def _expect_isolated_cases(self, worker: Worker) -> None:
        """Under ``--ci-isolate`` they are sure to come, so the named modules load meanwhile."""
        if settings_of(self._config).ci_isolate and hasattr(self._config.option, "dist"):
            self._start_server(worker, self._threads.of(worker))

    def _expect_fresh_workers(self, worker: Worker, collected: messages.Collected) -> None:
        """Have their fork servers load while the warm workers run the other cases."""
        ids = self._cluster.hosts[worker.host].facts.pool.combinable_ids
        shapes = set()
        for case, address in collected.addresses.items():
            job = collected.jobs[case]
            if job.devices or job.is_isolated:
                width = job.width(len(ids))
                if job.may_span_hosts and len(self._cluster.hosts) > 1:
                    width = min(width, len(ids))
                shapes.add((width, min(address.ranks, width) or 1))
        for width, ranks in shapes:
            if width <= max(len(ids), 1):
                like = replace(worker, devices=ids[:width] if width > 1 else worker.devices)
                self._start_server(like, self._threads.variables(worker.slot, width, ranks))

    def _start_server(self, worker: Worker, threads: Variables) -> None:
        host = self._cluster.hosts[worker.host]
        spec = self._cluster.specs[worker.slot] or local_spec()
        libraries = self.libraries_for(worker, spec)
        if libraries is None or worker.view is View.NONE:
            return
        pinning = pinning_of(self._config, host.facts.pool, worker)
        request = ForkRequest(host, spec, libraries, pinning, {**spec.env, **threads}, own={})
        start = partial(self._servers.start, request)
        if host.is_local:
            start()  # before an import in this process can change the environment
        else:
            threading.Thread(target=start, name="ciresults-starter", daemon=True).start()

    def close(self) -> None:
        self._servers.stop_all()
        imports = self._imports
        if self._cache and imports.of_suite is not None:
            self._cache.store(imports.of_suite, imports.was_wrong_for(WHOLE_SUITE))
            self._cache = None

    def _post_complaint(self, text: str, was_asked_for: bool) -> None:
        """From any thread."""
        self._queue.post(partial(self._complain, one_line(text), was_asked_for))

    def _complain(self, text: str, was_asked_for: bool) -> None:
        if was_asked_for and text not in self._complaints:
            warn(self._config, f"--ci-preload: {text}")
        self._complaints[text] = None


def _files_of(worker: Worker) -> Files:
    if worker.is_fresh and not worker.collects_all:
        return frozenset(address.path for address in worker.addresses)
    return frozenset({worker.file}) if worker.file else WHOLE_SUITE
