import pytest

from tests.support.large_study import make_large_study


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    return make_large_study(tmp_path_factory.mktemp("large"))
