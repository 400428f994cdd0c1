import os

import pytest
from hypothesis import settings

from support import SHARED

# Tests run in one process a core, and torch crawls when its threads must share cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Ray reads these when it is first imported, which any test file may do.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # which keeps it on loopback

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Real and awkward inputs, which are kept outside the project."""
    if not SHARED.is_dir():
        pytest.skip("needs ../shared")
    return SHARED
