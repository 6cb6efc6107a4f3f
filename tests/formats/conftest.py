import pytest

from tests.support import wire


@pytest.fixture(params=wire.FORMATS)
def format(request):
    return request.param
