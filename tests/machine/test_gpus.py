import errno
import os
from pathlib import Path

import pytest

from hipext._errors import HipextError
from hipext._machine import amd_gpus as amd_module
from hipext._machine.amd_gpus import amd_gpus
from hipext._machine.nvidia_gpus import nvidia_gpus
from hipext._machine.torch_install import read_torch
from hipext._system.process import probe, script_command
from tests.rig import old_rocm
from tests.support import Project, executable, extension, need, run, stub_torch

NODES = "sys/class/kfd/kfd/topology/nodes"
VERSIONS = {"gfx803": 80003, "gfx906": 90006, "gfx90a": 90010, "gfx942": 90402, "gfx1032": 100302}
VERSIONS |= {"gfx1036": 100306, "gfx1100": 110000, "gfx1170": 110700, "unnamed": 0}


@pytest.fixture
def machine(tmp_path):
    """The driver's files for two CPUs, which are nodes 0 and 1, and these GPUs."""

    def make(cards):
        for node, card in enumerate([None, None, *cards.split()]):
            properties = {"cpu_cores_count": 64, "simd_count": 0, "gfx_target_version": 0, "drm_render_minor": 0}
            if card:
                properties = {"cpu_cores_count": 0, "simd_count": 192, "gfx_target_version": VERSIONS[card]}
                properties |= {"drm_render_minor": 126 + node, "unique_id": 0xAB00000000000000 + (node << 48)}
                Project(tmp_path).write({f"dev/dri/renderD{126 + node}": ""})
            text = "".join(f"{name} {value}\n" for name, value in properties.items())
            Project(tmp_path).write({f"{NODES}/{node}/properties": text})
        return tmp_path

    return make


def seen(system, torch=None, **environ):
    return " ".join(map(str, amd_gpus(environ, torch, system)))


@pytest.mark.parametrize(
    ("cards", "environ", "visible"),
    [
        ("gfx1100 gfx1036", {}, "gfx1036 gfx1100"),
        ("gfx1036 gfx1100", {"HIP_VISIBLE_DEVICES": "1", "CUDA_VISIBLE_DEVICES": "0"}, "gfx1100"),
        ("gfx906 gfx1036 gfx1100", {"ROCR_VISIBLE_DEVICES": "2, 0", "CUDA_VISIBLE_DEVICES": "1"}, "gfx906"),
        ("gfx906 gfx1036 gfx1100", {"HIP_VISIBLE_DEVICES": "0,7,2"}, "gfx906"),
        ("gfx1036 gfx1100", {"ROCR_VISIBLE_DEVICES": "GPU-ab03000000000000"}, "gfx1100"),
        ("gfx1036 gfx1100", {"HIP_VISIBLE_DEVICES": "GPU-ab02"}, "gfx1036"),
        ("gfx1036 gfx1100", {"ROCR_VISIBLE_DEVICES": "GPU-ab"}, ""),
        ("gfx1100", {"HIP_VISIBLE_DEVICES": "-1"}, ""),
        ("gfx1100", {"HIP_VISIBLE_DEVICES": ""}, ""),
        ("gfx1032", {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}, "gfx1030"),
        ("gfx906", {"HSA_OVERRIDE_GFX_VERSION": "9.0.10"}, "gfx90a"),
        ("gfx1100 gfx1032", {"HSA_OVERRIDE_GFX_VERSION_3": "10.3.0"}, "gfx1030 gfx1100"),
        ("gfx803 gfx1100 gfx1170 unnamed", {}, "gfx803 gfx1100 gfx1170"),
        ("gfx90a " * 8 + "gfx942", {"HIP_VISIBLE_DEVICES": "8"}, "gfx942"),
        ("gfx90a " * 8 + "gfx942", {"HIP_VISIBLE_DEVICES": "0"}, "gfx90a"),
        ("gfx1100", {"ROCM_BOOTSTRAP_FORCE_GFX_ARCH": "gfx942,gfx950"}, "gfx942 gfx950"),
        ("gfx1100", {"ROCM_BOOTSTRAP_DISABLE_DETECTION": "1"}, ""),
    ],
)
def test_amd_gpus(machine, cards, environ, visible):
    assert seen(machine(cards), **environ) == visible


def test_a_malformed_override(machine):
    with pytest.raises(HipextError, match=r"HSA_OVERRIDE_GFX_VERSION must look like 10\.3\.0, not 'gfx1030'"):
        seen(machine("gfx1032"), HSA_OVERRIDE_GFX_VERSION="gfx1030")


def test_a_job_that_may_read_only_its_own_gpus(machine, monkeypatch):
    system, read_text = machine("gfx906 gfx90a gfx942 gfx1100"), Path.read_text

    def as_the_kernel_does(path, **options):
        if path.parent.name in ("2", "5"):
            raise PermissionError(errno.EPERM, os.strerror(errno.EPERM))
        return read_text(path, **options)

    monkeypatch.setattr(Path, "read_text", as_the_kernel_does)
    assert seen(system) == "gfx90a gfx942"
    assert seen(system, ROCR_VISIBLE_DEVICES="1") == "gfx942"


def test_a_rootless_container_with_one_device_file(machine):
    system = machine("gfx1036 gfx1100")
    (system / "dev/dri/renderD128").unlink()
    assert seen(system) == seen(system, HIP_VISIBLE_DEVICES="0") == "gfx1100"


@pytest.mark.any_rocm
@pytest.mark.parametrize("stranger", ["gfx803", "gfx1170"])
def test_a_card_that_this_rocm_does_not_serve_beside_one_that_it_does(project, rocm, cli, monkeypatch, stranger):
    for name in ("HIPEXT_ARCHS", "CUDA_VISIBLE_DEVICES", "ROCM_BOOTSTRAP_DISABLE_DETECTION"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("ROCM_BOOTSTRAP_FORCE_GFX_ARCH", f"{stranger},gfx1100")
    report = cli("plan", project.configure(extension()).root)
    assert report["extensions"][0]["archs"] == ["gfx1100"]
    assert f"dropped {stranger}" in "\n".join(report["notices"])
    monkeypatch.setenv("PYTORCH_ROCM_ARCH", "gfx1100")
    assert cli("plan", project.root)["extensions"][0]["archs"] == ["gfx1100"]


def test_without_a_driver_no_program_is_started(tmp_path):
    executable(tmp_path / "bin/clinfo", f"touch '{tmp_path}/started'")
    torch = stub_torch(tmp_path, hip="7.2.53211")
    (torch / "__init__.py").write_text(f"open({str(tmp_path / 'started')!r}, 'w')")
    assert seen(tmp_path, read_torch(torch), PATH=f"{tmp_path / 'bin'}:{os.environ['PATH']}") == ""
    assert not (tmp_path / "started").exists()


@pytest.mark.slow
class TestWsl:
    RUNTIME = """
        #include <hsa/hsa.h>
        #include <hsa/hsa_ext_amd.h>
        #include <signal.h>
        #include <stdlib.h>
        #include <string.h>
        #include <unistd.h>

        static const char* names[] = {"AMD Ryzen 9 7950X", "gfx1036", "gfx1100"};
        static const char* ids[] = {"CPU-XX", "GPU-XX", "GPU-ab00000000000001"};
        static int started;

        hsa_status_t hsa_init() {
          signal(SIGTERM, SIG_IGN);
          while (getenv("HANG")) pause();
          started = 1;
          return HSA_STATUS_SUCCESS;
        }

        hsa_status_t hsa_iterate_agents(hsa_status_t (*visit)(hsa_agent_t, void*), void* data) {
          hsa_status_t status = started ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_NOT_INITIALIZED;
          for (uint64_t i = 0; i < 3 && !status; ++i) status = visit(hsa_agent_t{i << 40}, data);
          return status;
        }

        hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t what, void* value) {
          const uint64_t i = agent.handle >> 40;
          if (what == HSA_AGENT_INFO_DEVICE) *(hsa_device_type_t*)value = i ? HSA_DEVICE_TYPE_GPU : HSA_DEVICE_TYPE_CPU;
          else if (what == HSA_AGENT_INFO_NAME) strncpy((char*)value, names[i], 64);
          else if ((int)what == HSA_AMD_AGENT_INFO_UUID) strncpy((char*)value, ids[i], 21);
          else return HSA_STATUS_ERROR_INVALID_ARGUMENT;
          return HSA_STATUS_SUCCESS;
        }"""
    TORCH = """
        from types import SimpleNamespace
        properties = SimpleNamespace(gcnArchName="gfx1201")
        cuda = SimpleNamespace(device_count=lambda: 1, get_device_properties=lambda device: properties)"""

    @pytest.fixture
    def wsl(self, tmp_path):
        """Gives its torch, after it has put a runtime with two GPUs in that file."""

        def make(runtime):
            torch = stub_torch(tmp_path / "site", hip="7.2.53211")
            files = {"dev/dxg": "", "hsa.cpp": self.RUNTIME, "site/torch/__init__.py": self.TORCH, runtime: ""}
            Project(tmp_path).write(files)
            headers = need(old_rocm.toolkit) / "include"
            run("c++", "-shared", "-fPIC", "-I", headers, "-o", tmp_path / runtime, tmp_path / "hsa.cpp")
            return read_torch(torch)

        return make

    @pytest.mark.parametrize(
        "runtime",
        [
            "site/torch/lib/libhsa-runtime64.so",
            "site/_rocm_sdk_core/lib/libhsa-runtime64.so.1",
            "usr/lib/libhsa-runtime64.so.1",
        ],
    )
    def test_the_runtime_is_asked(self, wsl, tmp_path, runtime):
        torch, path = wsl(runtime), str(tmp_path / "usr/lib")
        assert seen(tmp_path, torch, LD_LIBRARY_PATH=path) == "gfx1036 gfx1100"
        for choice in ("1", "GPU-ab00000000000001"):
            assert seen(tmp_path, torch, LD_LIBRARY_PATH=path, HIP_VISIBLE_DEVICES=choice) == "gfx1100"

    def test_torch_is_asked_when_the_runtime_hangs(self, wsl, tmp_path, monkeypatch):
        monkeypatch.setattr(amd_module, "_RUNTIME_SECONDS", 2)
        assert seen(tmp_path, wsl("site/torch/lib/libhsa-runtime64.so"), HANG="1") == "gfx1201"

    @pytest.mark.skipif(os.path.exists("/dev/kfd"), reason="this machine has an AMD GPU")
    def test_the_real_runtime_answers_that_it_has_no_device(self):
        script = Path(amd_module.__file__).with_name("ask_hsa.py")
        answer = probe([*script_command(script), need(old_rocm.toolkit) / "llvm/lib/libhsa-runtime64.so.1"])
        assert (answer.stdout, answer.stderr.splitlines()[-1]) == ("", "hsa_init failed with status 0x1008")


def test_nvidia_gpus_come_from_the_driver(tmp_path):
    (tmp_path / "driver.c").write_text("""
        int cuInit(unsigned flags) { return 0; }
        int cuDeviceGetCount(int* count) { *count = 2; return 0; }
        int cuDeviceGetAttribute(int* value, int which, int device) {
          *value = which == 75 ? (device ? 8 : 12) : (device ? 6 : 0);
          return 0;
        }""")
    run("cc", "-shared", "-o", tmp_path / "libcuda.so.1", tmp_path / "driver.c")
    assert list(map(str, nvidia_gpus({"LD_LIBRARY_PATH": str(tmp_path)}))) == ["8.6", "12.0"]
    assert nvidia_gpus(os.environ) == ()
