"""The pipe through which the controller takes cases back from a worker."""

import os

import pytest

from pytest_ciresults.protocol import scratch


@pytest.mark.parametrize(
    ("claimed", "all_or_none", "stolen"), [(0, True, 4), (1, True, 0), (1, False, 3)]
)
def test_each_ticket_goes_to_the_worker_or_to_the_controller(
    tmp_path, request, claimed, all_or_none, stolen
):
    folder = str(tmp_path)
    os.mkfifo(tmp_path / "tickets")
    (tmp_path / "findings").touch()
    workers_end = os.open(tmp_path / "tickets", os.O_RDWR | os.O_NONBLOCK)
    request.addfinalizer(lambda: os.close(workers_end))
    request.addfinalizer(lambda: scratch.detach(folder))
    scratch.attach(folder)
    scratch.issue_tickets(folder, 4)
    os.read(workers_end, claimed)
    assert scratch.steal_tickets(folder, 4, all_or_none) == stolen
    assert scratch.take_tickets(workers_end, 4) == 4 - claimed - stolen
