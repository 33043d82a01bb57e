import os

import mcrs
import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("stored")
os.environ["MPLBACKEND"] = "Agg"

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=1500)
settings.load_profile(os.environ.get("MCRS_TEST_PROFILE", "quick"))


@pytest.fixture(scope="session")
def game():
    return mcrs.envs.blackjack()


@pytest.fixture(scope="session")
def sepsis():
    return mcrs.envs.icu_sepsis()


@pytest.fixture(scope="session")
def lake():
    return mcrs.from_gymnasium("FrozenLake-v1")
