"""allure-pytest, which writes a case's result in the process that runs it."""

from __future__ import annotations

import hashlib
import json
import time
import uuid
from pathlib import Path
from typing import Any

import pytest

from .table import patch


class OneResultForEachCase:
    """A worker that waits while another runs its case would write a second result, a skip."""

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        listener: Any = session.config.pluginmanager.getplugin("allure_listener")
        if not listener:
            return
        reporter = listener.allure_logger
        close = reporter.close_test

        def close_if_run_here(key: str) -> None:
            if reporter.get_test(key).fullName:  # the case's setup fills it in
                close(key)
            else:
                reporter.drop_test(key)

        patch(reporter, "close_test", close_if_run_here)


def write_result_of_death(folder: Path, report: pytest.TestReport) -> None:
    """The dead process wrote none. Only the node id is known, so the case's labels are missing."""
    path, _, inside = report.nodeid.partition("::")
    names, bracket, parameters = inside.partition("[")
    *classes, function = names.split("::")
    package = path.removesuffix(".py").replace("/", ".")
    parent, _, module = package.rpartition(".")
    full_name = f"{'.'.join([package, *classes])}#{function}"
    labels = {
        "package": package,
        "parentSuite": parent,
        "suite": module,
        "subSuite": " > ".join(classes),
    }
    now = time.time()
    text = str(report.longrepr)
    result = {
        "uuid": str(uuid.uuid4()),
        "name": function + bracket + parameters,
        "fullName": full_name,
        "testCaseId": _digest(full_name),
        "historyId": _digest(full_name + parameters),
        "status": "skipped" if report.skipped else "broken",
        "statusDetails": {"message": text.partition("\n")[0], "trace": text},
        "start": int((now - report.duration) * 1000),
        "stop": int(now * 1000),
        "labels": [{"name": name, "value": value} for name, value in labels.items() if value],
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{result['uuid']}-result.json").write_text(json.dumps(result), encoding="utf-8")


def _digest(text: str) -> str:
    return hashlib.md5(text.encode(errors="backslashreplace"), usedforsecurity=False).hexdigest()
