"""Where only goldens are asked for, workers need the settings and nothing else."""

from __future__ import annotations

import pickle

import pytest

from ..compat import execnet
from ..config.settings import settings_of
from ..protocol.messages import PICKLE_PROTOCOL
from ..protocol.worker_config import Role, RunConfig, WorkerConfig


class SettingsRelay:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_newgateway(self, gateway: execnet.Gateway) -> None:
        settings = settings_of(self._config)
        config = WorkerConfig(Role.XDIST, RunConfig(settings.portable(self._config.rootpath)))
        pickled = pickle.dumps(config, PICKLE_PROTOCOL)
        execnet.prepare(gateway, pickled, None, settings.for_children())
