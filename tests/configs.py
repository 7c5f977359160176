"""pytest's reading of a command line, in this process and without a session."""

import os
from unittest import mock

import pytest

from pytest_ciresults.config.settings import declare_options


class _OptionsOnly:
    """Declares our options and three of a made-up suite, and stops pytest once it has read them."""

    config = None

    def pytest_addoption(self, parser):
        declare_options(parser)
        parser.addoption("--dtype", default="fp32")
        parser.addoption("--covariance")
        parser.addoption("--model-key")

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config):
        self.config = config
        return pytest.ExitCode.OK


def parsed_config(*arguments):
    """The current folder is its rootdir. No installed plugin is loaded, not even ours."""
    plugin = _OptionsOnly()
    harmless = ["--rootdir=.", "--noconftest", "--capture=no", "--assert=plain"]
    with mock.patch.dict(os.environ, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1"):
        status = pytest.main([*harmless, *arguments], plugins=[plugin])
    assert status == pytest.ExitCode.OK
    return plugin.config
