import campaign
import pytest


@pytest.fixture(scope="session")
def expected():
    return {1: campaign.undisturbed(1)}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(len(campaign.FAULTS)), ids=campaign.FAULTS)
def test_one_run_for_each_fault(seed, expected):
    assert campaign.FAULTS[seed] in campaign.run(seed, expected)
