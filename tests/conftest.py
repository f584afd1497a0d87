from pathlib import Path

import pytest
from hypothesis import settings

import flame_common  # noqa: F401  (switches Flower's telemetry off before any test imports it)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public tables are not beside the checkout")
    return folder
