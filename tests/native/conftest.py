import numpy as np
import pytest

from stoker import _native


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=_native.available_kernels())
def each_kernel_set(request):
    _native.use_kernels(request.param)
    yield
    _native.use_kernels(_native.available_kernels()[0])
