"""Accelerate and Hugging Face's Trainer, on two ranks. The scenarios are in accelerate_ranks.py."""

import pytest
from ranks import Job

SCENARIOS = ["sharded", "split_and_seedable", "sampler_of_batches", "dispatched", "dispatched_stream", "sharded_stream"]
SCENARIOS += ["stateful", "accumulated", "skipped", "pickled", "trainer_with_a_loader"]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return Job("accelerate_ranks.py", tmp_path_factory.mktemp("accelerate"))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_without_the_adapter_the_results_are_data_loaders(job, scenario):
    job.check(scenario, "dropped", ["other"])


@pytest.mark.parametrize("scenario", [*SCENARIOS, "trainer", "trainer_on_a_stream"])
def test_with_the_adapter_our_workers_give_data_loaders_results(job, scenario):
    job.check(scenario, "kept", ["stoker"])


def test_dropped_workers_are_logged_once(job):
    for rank in range(2):
        assert job.log(rank).count('first call stoker.integrations.install("accelerate")') == 1


def test_the_adapter_leaves_a_plain_data_loader_alone(job):
    job.check("sharded", "plain", ["other"])


def test_the_ranks_share_out_the_samples(job):
    first, second = job.indices("accumulated", "kept")
    assert sorted(first + second) == list(range(20))


@pytest.mark.parametrize(
    "scenario",
    [
        f"saved_state{kind}"
        for kind in ("", "_without_workers", "_dispatched", "_of_a_stream", "_with_a_seedable_sampler")
    ],
)
def test_load_state_continues_an_unbroken_run(job, scenario):
    for outcome in job.outcomes(scenario, "kept"):
        unbroken, resumed = outcome["result"]
        assert len(unbroken) == 8
        assert resumed == {"2": unbroken[2:], "4": unbroken[4:]}


def test_every_rank_can_continue_from_the_first_ranks_state(job):
    for outcome in job.outcomes("saved_state_of_one_rank", "kept"):
        unbroken, resumed = outcome["result"]
        assert len(unbroken) == 3 and resumed == unbroken
