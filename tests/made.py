"""Result files made without running pytest, by the writer that real runs use."""

import itertools
from dataclasses import replace

from pytest_ciresults import Attempt, Run
from pytest_ciresults.results.journal.lines import journal_path
from pytest_ciresults.results.records import Start
from pytest_ciresults.results.writer import ResultWriter
from pytest_ciresults.util.text import storable

NOON = 1736251200.0  # 2025-01-07 12:00 UTC
_RUN_IDS = itertools.count()


def case(name, result="pass", seconds=1.0, device="0", message="", level="level0", retried=False):
    """``retried`` may be the device of the first attempt."""
    return name, result, seconds, tuple(device.split("+")), message, level, retried


def write_run(
    path,
    *cases,
    at=0.0,
    label=None,
    shard=None,
    status="as pytest",
    bare=False,
    ip="10_0_0_1",
    **more,
):
    run = replace(Run(f"run{next(_RUN_IDS)}", NOON + at, 0, label=label), **more)
    write_cases(ResultWriter(path, run), run, cases, shard, status, ip)
    if bare:
        journal_path(path).unlink()
    return path


def write_cases(files, run, cases, shard=None, status="as pytest", ip="10_0_0_1"):
    """Each case starts when its devices are free. With a ``status`` of None the run never ends."""
    for host in run.hosts:
        files.host(host)
    files.selected(len(cases), shard)
    free = {}
    failed = False
    for number, (name, result, seconds, devices, message, level, retried) in enumerate(cases):
        began = max(free.get(device, run.start) for device in devices)
        ended = round(began + seconds, 3)
        free.update(dict.fromkeys(devices, ended))
        nodeid = storable(name if ".py::" in name else f"tests/test_a.py::{name}")
        start = Start(
            sequence=number,
            time=began,
            nodeid=nodeid,
            file=nodeid.partition("::")[0],
            line=3,
            level=level,
            ip=ip,
            env_type="CPU_X86",
            devices=devices,
            worker="gw0",
        )
        attempts = (Attempt(result, call=seconds, message=message),)
        if retried:
            attempts = (Attempt("fail", message="first try"), *attempts)
        if isinstance(retried, str):
            first = start.stay(began, began)._replace(devices=tuple(retried.split("+")))
            stays = (first, start.stay(began, ended))
            attempts = tuple(replace(each, stay=stay) for each, stay in zip(attempts, stays))
        record = start.ended(ended, attempts, seconds, run.utc_offset)
        files.started(start)
        files.ended(record)
        if record.failed:
            failed = True
    files.replace_earlier()
    for warning in run.warnings:
        files.note(files.lines.warning(warning))
    if status is not None:
        end = max(free.values(), default=run.start)
        files.finish(end, int(failed) if status == "as pytest" else status, run.unreached)
    files.close()
