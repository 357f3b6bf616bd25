"""Lightning's Trainer and Fabric, on two ranks. The scenarios are in lightning_ranks.py."""

import pytest
from ranks import Job


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return Job("lightning_ranks.py", tmp_path_factory.mktemp("lightning"))


@pytest.mark.parametrize(
    "scenario", ["fit", "fit_from_a_hook", "fit_a_stream", "predict", "resume", "fabric", "fabric_resume"]
)
def test_our_workers_give_data_loaders_results(job, scenario):
    job.check(scenario, "stoker", ["stoker"])


def test_the_ranks_share_out_the_samples(job):
    first, second = job.indices("predict", "stoker")
    assert sorted(first + second) == list(range(11))
    first, second = job.indices("resume", "stoker")
    assert sorted(first[:6] + second[:6]) == sorted(first[6:] + second[6:]) == list(range(12))
    assert first[:6] != first[6:]
