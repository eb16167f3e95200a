"""The logger gives the reason for each decision that changes a job."""

import logging

import pytest
from distributed import wait

import dask_coded as dc
from tests.support.matrices import lazy


@pytest.mark.filterwarnings("ignore:Stored data on:dask_coded.CodedWarning")
def test_a_plan_a_workers_state_a_backup_and_a_rebuild(shared, caplog):
    caplog.set_level(logging.INFO, "dask_coded")
    wait(kept := dc.persist(lazy(1, (400, 30), (100, 30)), stragglers=1))
    shared.freeze(victim := min(shared.client.who_has(kept).values())[0])
    with dc.protect():
        shared.client.submit(abs, -1, workers=[victim], allow_other_workers=True).result()
    dc.coded_matmul(kept.T, kept).compute()
    assert "Chose the fastest tiles" in caplog.text
    for decision in "Now", "Started a backup of", "Rebuilding the stored chunk":
        assert any(x.startswith(decision) and victim in x for x in caplog.messages), decision
