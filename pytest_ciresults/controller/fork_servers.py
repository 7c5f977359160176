"""``--ci-preload``: which template a new worker is forked from, if any."""

from __future__ import annotations

import os
import sys
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Callable

import pytest

from ..compat.execnet import Spec
from ..compat.pytest import warn
from ..config.settings import settings_of
from ..forkserver import keeper
from ..protocol.forkserver import Loading, Order, Ready, Status, Unfit
from ..util.clock import now
from ..util.environment import Variables
from ..util.text import one_line
from .hosts import HostLink
from .pinning import pins_by_hook

PATIENCE = (
    30.0  # seconds that workers wait for a template. They are then spawned until it is ready.
)
SPARE_TEMPLATES = 8  # on each host, beside one for each device

# These look at the visibility variable only when a device is first used, so one template serves all devices.
_LATE_READERS = frozenset({"numpy", "torch", "transformers"})
_PLATFORMS_OF_LATE_READERS = ("cpu", "cuda")


@dataclass(eq=False)
class _Template:
    host: HostLink
    number: int
    status: Status = field(default_factory=lambda: Loading("pytest"))
    started_at: float = field(default_factory=now)
    waiting: list[Callable[[], None]] = field(default_factory=list)


class Templates:
    """A module that reads the visibility variable while it is imported must see the case's devices.

    Native code can read it unseen, so each set of devices has a template of its own. The exception is a
    framework that is known to read it late, unless its import shows otherwise.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._modules = settings_of(config).ci_preload
        self._templates: dict[Hashable, _Template] = {}
        """The one that was used last comes last."""
        self._unfit_hosts: set[HostLink] = set()
        self._let_go: list[_Template] = []
        self._said: set[str] = set()
        self._may_share = {name.partition(".")[0] for name in self._modules} <= _LATE_READERS
        self._may_share &= not pins_by_hook(config)

    def python_for(
        self,
        host: HostLink,
        spec: Spec,
        pinning: Variables,
        others: Variables,
        then: Callable[[str | None], None],
    ) -> None:
        """Calls ``then``, now or from a later ``check``, with what execnet must run, or with None to spawn.

        ``pinning`` shows the new process its devices, and ``others`` are its other variables.
        """
        template = self.start(host, spec, pinning)
        if template is None:
            then(None)
        elif isinstance(template.status, Ready):
            name = _first_misread(template.status, {**others, **spec.env, **pinning})
            if name in pinning and self._may_share:
                self._may_share = False
                self.python_for(host, spec, pinning, others, then)
                return
            if name:
                reader = template.status.read[name][1]
                self._say(
                    f"importing {reader} reads {name}, so each process with another value of it is spawned"
                )
            then(None if name else template.status.command)
        elif now() < template.started_at + PATIENCE:
            template.waiting.append(lambda: self.python_for(host, spec, pinning, others, then))
        else:
            assert isinstance(template.status, Loading)
            self._say(
                f"importing {template.status.module} takes over {PATIENCE:g} s, so processes are spawned meanwhile"
            )
            then(None)

    def start(self, host: HostLink, spec: Spec, pinning: Variables) -> _Template | None:
        """The template for such a process, which may still be loading. None where nothing can be forked."""
        if host in self._unfit_hosts or not host.runs_errands:
            return None
        variables = {**spec.env, **pinning}
        is_shared = self._may_share and host.facts.pool.platform in _PLATFORMS_OF_LATE_READERS
        key = (host, spec.python, frozenset((spec.env if is_shared else variables).items()))
        if template := self._templates.pop(key, None) or self._new(host, spec, variables):
            self._templates[key] = template
        return template

    def _new(self, host: HostLink, spec: Spec, variables: Variables) -> _Template | None:
        own = [
            key for key, each in self._templates.items() if each.host is host and not each.waiting
        ]
        if len(own) >= len(host.facts.pool.ids) + SPARE_TEMPLATES:
            self._let_go.append(self._templates.pop(own[0]))  # its forks may still be running
            host.run(keeper.let_go, self._let_go[-1].number)
        call = self._config.invocation_params
        order = Order(
            self._modules,
            {**variables, **settings_of(self._config).for_children()},
            spec.python,
            tuple(map(os.path.abspath, sys.path)) if host.is_local and not spec.python else (),
            spec.chdir or (str(call.dir) if spec.popen else None),
            tuple(map(str, call.args)),
        )
        number = host.run(keeper.start, order)
        if isinstance(number, int):
            return _Template(host, number)
        self._give_up_on(host, number)
        return None

    def check(self) -> None:
        """Hear what the templates have to say, and let the workers go on that wait for them."""
        for template in list(self._templates.values()):
            if template.host.is_local or not isinstance(template.status, Ready):
                status = template.host.run(keeper.status, template.number)
                if status is None or isinstance(status, Unfit):
                    self._give_up_on(template.host, status)
                else:
                    template.status = status
            waiting, template.waiting = template.waiting, []
            for go_on in waiting:
                go_on()

    def _give_up_on(self, host: HostLink, unfit: Unfit | None) -> None:
        if unfit and host not in self._unfit_hosts:
            self._say(
                f"{'' if host.is_local else f'on {host.facts.name}, '}{unfit.reason}; processes are spawned instead"
            )
        self._unfit_hosts.add(host)

    def _say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            warn(self._config, one_line(f"--ci-preload: {text}"))

    def keep_nobody_waiting(self) -> None:
        """For the end of the run."""
        self._unfit_hosts.update(each.host for each in self._templates.values())
        self.check()

    def stop_all(self) -> None:
        templates, self._templates, self._let_go = (
            [*self._templates.values(), *self._let_go],
            {},
            [],
        )
        for template in templates:
            template.host.run(keeper.stop, template.number)


def _first_misread(template: Ready, variables: Variables) -> str | None:
    """A variable that an import has read, and that has another value in the new process."""
    # Importing readline sets the terminal's size, which then reaches some processes and not others.
    harmless = ("LINES", "COLUMNS")
    differing = (
        name for name, (value, _) in template.read.items() if variables.get(name, value) != value
    )
    return next(
        (
            name
            for name in differing
            if not (name.startswith("PYTEST_CIRESULTS_") or name in harmless)
        ),
        None,
    )
