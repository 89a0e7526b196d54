import pytest
from forked_runs import Server


@pytest.fixture(scope="session")
def forked():
    """Runs a toy job in fresh processes; see `Server.run`."""
    server = Server()
    yield server.run
    server.close()
