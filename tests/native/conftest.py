import numpy as np
import pytest

from stoker import _native


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def _using(request):
    _native.use_kernels(request.param)
    yield
    _native.use_kernels(_native.available_kernels()[0])


each_kernel_set = pytest.fixture(_using, name="each_kernel_set", params=_native.available_kernels())
# AVX-512 decodes with the kernels of AVX2.
each_decoding_set = pytest.fixture(_using, name="each_decoding_set", params=_native.available_kernels()[-2:])
