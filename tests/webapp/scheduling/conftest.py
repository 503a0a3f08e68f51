import pytest


@pytest.fixture
def _server():
    """Replaces the fixture that starts a database and Redis, which pure functions do not need."""
