"""These tests run on the GPU if there is one. Otherwise they test the references, or a simulator."""

from functools import partial

import hipext_kernels as kernels
import pytest
import torch
from hipext_kernels import _dispatch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def pytest_configure(config):
    config.addinivalue_line("markers", "paths(*operators): run once for each path of the first, which all must take")
    config.addinivalue_line(
        "markers", "declined_by(*paths, when): those paths leave it to others, if when(**parameters)"
    )
    config.addinivalue_line("markers", "gpu: needs a real GPU")
    config.addinivalue_line("markers", "interface: does not depend on the kernels")


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("paths"):
        metafunc.parametrize("path", kernels.paths(marker.args[0], DEVICE), indirect=True)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and DEVICE == "cpu":
        pytest.skip("no GPU")


def _is_declined(item, path):
    return any(
        path in marker.args and marker.kwargs.get("when", lambda **_: True)(**item.callspec.params)
        for marker in item.iter_markers("declined_by")
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """`force_path` only prefers a path. A test that is named for one fails unless that path served its last calls."""
    if not (marker := item.get_closest_marker("paths")):
        return (yield)
    names = {*marker.args, *(f"{name}_backward" for name in marker.args)}
    operators = [operator for name, operator in _dispatch._operators.items() if name in names]
    for operator in operators:
        operator.last_path = None
    yield
    path, ran = item.callspec.params["path"], {operator.last_path for operator in operators} - {None}
    if _is_declined(item, path):
        assert ran - {path}, f"the path {path} no longer declines this test"
    else:
        assert ran == {path}, f"the path {path} was forced, but {ran or 'none'} ran"
    return None


@pytest.fixture(autouse=True)
def path(request):
    torch.manual_seed(0)
    _dispatch._forget_plans()  # A plan keeps its allocator, which a test may have replaced.
    if not hasattr(request, "param"):
        yield None
        return
    with kernels.force_path(request.param):
        yield request.param


@pytest.fixture(autouse=True)
def _poisoned_outputs(monkeypatch, request):
    """An element that no kernel writes is NaN, and not what an earlier test left there."""
    if request.node.get_closest_marker("paths"):
        allocator = _dispatch._allocator
        monkeypatch.setattr(_dispatch, "_allocator", lambda device: partial(_allocate_poisoned, allocator(device)))
        monkeypatch.setattr(torch.Tensor, "new_empty", _new_poisoned)


def _allocate_poisoned(allocate, *layout):
    return _poisoned(allocate(*layout))


def _new_poisoned(like, *size, **options):
    return _poisoned(like.new_zeros(*size, **options))


def _poisoned(tensor):
    return tensor.fill_(torch.nan if tensor.is_floating_point() else -1)


@pytest.fixture
def device():
    return DEVICE


@pytest.fixture(params=[torch.bfloat16, torch.float16, torch.float32], ids=["bf16", "fp16", "fp32"])
def dtype(request):
    return request.param


@pytest.fixture(params=[torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
def half(request):
    return request.param


@pytest.fixture
def agree():
    """Outputs and gradients, against float64."""
    from hipext_kernels._self_check import TOLERANCES, errors

    def check(function, expected, *inputs):
        found = errors(function, expected, *inputs)
        assert all(error <= TOLERANCES[inputs[0].dtype] for error in found), (
            f"errors: {[f'{error:.1e}' for error in found]}"
        )

    return check
