import archive
import pytest


@pytest.fixture(scope="session")
def recordings():
    return archive.read()
