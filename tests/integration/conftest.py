import pytest

from roundsman import Client
from tests.support.reducers import SteppedReducer


@pytest.fixture
def reducer(store):
    reducer = SteppedReducer(store)
    yield reducer
    reducer.close()


@pytest.fixture
def client(redis_server):
    with Client(redis_url=redis_server.url) as client:
        yield client
