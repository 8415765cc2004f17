import pytest

from hipext._machine.cuda_toolkit import find_cuda, wheel_folders
from hipext._machine.toolkit import ToolkitError
from hipext._machine.torch_install import Torch
from tests.rig import cuda as cuda_rig
from tests.support import Project, executable, need

pytestmark = pytest.mark.slow


@pytest.fixture
def nvidia():
    return need(cuda_rig.toolkit)


def cuda_torch(site, version="13.0"):
    return Torch(site / "torch", "2.14.1", cuda=version)


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def test_a_second_copy_of_nvidias_wheels_counts_only_where_it_adds_files(tmp_path):
    own, outer = tmp_path / "own", tmp_path / "outer"
    files = {"nvidia/cu13/include/cusparse.h": "", "nvidia/cudnn/include/cudnn.h": ""}
    Project(own).write(files)
    Project(outer).write(files)
    torch = Torch(own / "torch", "2.14.1", cuda="13.0", search_path=(str(outer),))
    alone = (own / "nvidia/cu13/include", own / "nvidia/cudnn/include")
    assert wheel_folders(torch, "include") == alone
    Project(outer).write({"nvidia/cu13/include/crt/host_config.h": ""})
    assert wheel_folders(torch, "include") == (*alone, outer / "nvidia/cu13/include")


def test_nvcc_is_found_in_every_usual_way(nvidia, tmp_path):
    wrapper = executable(tmp_path / "wrappers/bin/nvcc", f'exec "{nvidia}/bin/nvcc" "$@"')
    link(tmp_path / "links/nvcc", nvidia / "bin/nvcc")
    for environ, origin in [
        ({"CUDA_HOME": str(nvidia), "PATH": str(wrapper.parent)}, "CUDA_HOME"),
        ({"PATH": str(wrapper.parent)}, "PATH"),
        ({"PATH": str(tmp_path / "links")}, "PATH"),
        ({"CONDA_PREFIX": str(nvidia)}, "conda"),
    ]:
        toolkit = find_cuda(cuda_torch(tmp_path), environ)
        assert (toolkit.root, toolkit.origin, toolkit.version) == (nvidia, origin, "13.0")
        assert nvidia / "include" in toolkit.include_dirs
    assert find_cuda(cuda_torch(nvidia.parent.parent), {}).origin == "NVIDIA's wheels"


def test_cudnn_home_counts_as_in_torch(nvidia, tmp_path):
    (tmp_path / "include").mkdir()
    toolkit = find_cuda(cuda_torch(tmp_path), {"CUDA_HOME": str(nvidia), "CUDNN_HOME": str(tmp_path)})
    assert toolkit.include_dirs[-1] == tmp_path / "include"


def test_nvcc_of_another_major_version_is_refused_with_both_paths(nvidia, tmp_path):
    with pytest.raises(ToolkitError) as refusal:
        find_cuda(cuda_torch(tmp_path, "12.8"), {"CUDA_HOME": str(nvidia)})
    assert all(part in str(refusal.value) for part in (str(nvidia), str(tmp_path / "torch"), "cuda-version=12.8"))
    assert refusal.value.wheels == ()


def test_nvcc_of_another_minor_version_gets_a_notice(nvidia, tmp_path):
    [notice] = find_cuda(cuda_torch(tmp_path, "13.2"), {"CUDA_HOME": str(nvidia)}).notices
    assert "is CUDA 13.0 and torch was built with 13.2" in notice
