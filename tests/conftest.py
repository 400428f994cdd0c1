import os

import pytest
from hypothesis import settings

from support import SHARED

# Tests run in one process a core, and torch crawls when its threads must share cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Real and awkward inputs, which are kept outside the project."""
    if not SHARED.is_dir():
        pytest.skip("needs ../shared")
    return SHARED
