from tests.kernels.conftest import _compile_here, _one_thread  # noqa: F401
