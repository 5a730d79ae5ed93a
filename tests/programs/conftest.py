import pytest
from chatting import scripted
from programming import RIGHT


@pytest.fixture
def server():
    with scripted(RIGHT) as script:
        yield script
