"""Real builds that succeed."""

import ctypes
import json
import os
import re
import shutil

import pytest

from hipext._machine.resources import usable_cores
from tests.rig import cuda as cuda_rig
from tests.rig import debian, rocm_torch
from tests.rig import rocm as rocm_rig
from tests.support import KERNEL, Project, executable, extension, need, run


@pytest.mark.wide("cuda")
def test_a_rebuild_compiles_only_what_changed_and_never_imports_torch(project, gpu, tmp_path):
    before = project.fixture("twins").snapshot()
    first = project.build()
    assert {"csrc/answer.cpp", "csrc/kernel.cu"} <= first.compiled
    assert project.snapshot() == before

    spy = Project(tmp_path / "spy").write(
        {
            "sitecustomize.py": f"""
                import sys
                def watch(event, arguments):
                    if event == "import" and arguments[0] in ("torch", "hipext"):
                        open({str(tmp_path / "imports")!r}, "a").write(arguments[0])
                sys.addaudithook(watch)
                import hipext
            """
        }
    )
    assert "nothing to compile" in project.build(PYTHONPATH=spy.root).log
    assert (tmp_path / "imports").read_text() == "hipext"

    project.edit("csrc/kernel.cuh", "= 2", "= 3")
    assert project.build().compiled == {"csrc/kernel.cu"}
    project.edit("csrc/answer.h", "42", "43")
    last = project.build()
    assert last.compiled == {"csrc/answer.cpp"}
    assert last.python("import twins; print(twins.answer())") == "43"
    assert not [path for path in (project.root / "build").rglob("*") if path.is_symlink()]


def test_a_header_that_only_one_target_reads_is_followed_by_ninja_and_ccache(project, gpu, tmp_path):
    guard, archs = (
        ("defined(__gfx1100__)", "gfx942 gfx1100") if gpu.name == "rocm" else ("__CUDA_ARCH__ == 800", "8.0 9.0")
    )
    project.configure(extension(), {"k.cu": f'#if {guard}\n#include "one.h"\n#endif\n{KERNEL}', "one.h": ""})
    options = ("--archs", archs, "--launcher", need(debian.ccache))
    project.build(*options, CCACHE_DIR=tmp_path / "ccache")
    project.write({"one.h": "#error the header was read again\n"})
    assert "one.h:1" in project.fail(*options, CCACHE_DIR=tmp_path / "ccache")


def test_the_compiler_cache_hits_from_another_folder_and_another_toolkit_path(project, gpu, tmp_path):
    ccache, variable = need(debian.ccache), f"{gpu.name.upper()}_HOME"
    project.fixture("twins").build("--launcher", ccache, CCACHE_DIR=tmp_path / "ccache")
    run(ccache, "--zero-stats", CCACHE_DIR=tmp_path / "ccache")
    (tmp_path / "toolkit").symlink_to(os.environ[variable])
    elsewhere = Project(tmp_path / "else/where").fixture("twins")
    elsewhere.build("--launcher", ccache, CCACHE_DIR=tmp_path / "ccache", **{variable: tmp_path / "toolkit"})
    statistics = dict(
        line.split() for line in run(ccache, "--print-stats", CCACHE_DIR=tmp_path / "ccache").stdout.splitlines()
    )
    assert (statistics["cache_miss"], statistics["direct_cache_hit"]) == ("0", "4")


def test_another_copy_of_a_torch_release_is_not_asked_again(project, cpu, tmp_path):
    project.configure(extension(sources=["k.cpp"], more='backends = ["cpu"]'), {"k.cpp": ""}).build()
    copy = Project(tmp_path / "site/torch").write(
        {"__init__.py": "raise SystemExit('torch was asked')", "include/only_in_the_copy.h": ""}
    )
    for name in ("lib", "utils", "version.py"):
        (copy.root / name).symlink_to(rocm_torch.TORCH / name)
    assert project.write({"k.cpp": "#include <only_in_the_copy.h>\n"}).build("--torch", copy.root).compiled == {"k.cpp"}


@pytest.mark.wide("rocm")
def test_sccache_is_given_a_compiler_path_that_outlasts_the_build(project, gpu, tmp_path):
    sccache = executable(tmp_path / "bin/sccache", f'echo "$1" >>{tmp_path}/seen\nexec "$@"')
    project.configure(extension()).build("--launcher", sccache, SOURCE_DATE_EPOCH=1_700_000_000)
    [compiler] = set((tmp_path / "seen").read_text().splitlines()) - {"c++"}
    assert os.path.isabs(compiler) and os.path.exists(compiler)
    assert not any("--objdir-as-tempdir" in command for command in project.commands())


@pytest.mark.skipif(not shutil.which("sccache"), reason="sccache is not installed")
def test_sccache_serves_a_second_build_with_the_same_bytes(project, gpu, tmp_path):
    server = {"SCCACHE_DIR": tmp_path / "sccache", "SCCACHE_SERVER_UDS": tmp_path / "s", "SCCACHE_IDLE_TIMEOUT": 60}
    wheels = []
    for _ in range(2):
        shutil.rmtree(project.root / "build", ignore_errors=True)
        run("sccache", "--zero-stats", **server)
        built = project.fixture("twins").build("--launcher", "sccache", SOURCE_DATE_EPOCH=1_700_000_000, **server)
        wheels.append(built.path.read_bytes())
    statistics = json.loads(run("sccache", "--show-stats", "--stats-format=json", **server).stdout)["stats"]
    run("sccache", "--stop-server", **server)
    assert wheels[0] == wheels[1]
    assert statistics["cache_hits"]["counts"] and not statistics["cache_misses"]["counts"]


def test_a_source_of_two_extensions_is_compiled_once(project, cuda):
    project.fixture("twins").build()
    assert sum("kernel.cu" in command for command in project.commands()) == 1


def test_one_checkout_for_both_vendors(project, cuda):
    assert any("_nvidia" in name for name in project.fixture("twins").build().names())
    wheel = project.build("--archs", "gfx942", "--torch", need(rocm_torch.overlay), ROCM_HOME=need(rocm_rig.toolkit))
    assert not any("_nvidia" in name for name in wheel.names())
    assert b"handwritten_for_amd" in wheel.read(".so")
    assert b"libcudart" not in wheel.read(".so")


def test_hipify_reaches_every_header_of_the_projects_and_no_vendored_one(project, rocm, tmp_path):
    outside = Project(tmp_path / "opt/include").write({"far.h": "cudaError_t far();\n"})
    project.configure(
        extension(sources=["csrc/k.cu"], more=f'include-dirs = ["{outside.root}"]\nsystem-include-dirs = ["vendor"]'),
        {
            "csrc/k.cu": f"""\
                #include "../../common/near.h"
                #include "cuda.h"
                #include <far.h>
                #include <library.h>
                #include "../vendor/library.h"
                #define NAME "computed.h"
                #include NAME
                static_assert(own_header && vendored[0] == 'c');
                {KERNEL}""",
            "csrc/cuda.h": "constexpr bool own_header = true;\n",
            "csrc/computed.h": "cudaEvent_t computed();\n",
            "../common/near.h": b"\xef\xbb\xbfcudaStream_t near(); // caf\xe9\r\n",
            "vendor/library.h": '#pragma once\nconstexpr char vendored[] = "cudaStream_t";\n',
        },
    )
    assert project.build().compiled == {"csrc/k.cu"}
    assert "nothing to compile" in project.build().log


def test_hipify_can_be_turned_off(project, rocm):
    source = f'static_assert(sizeof("cudaMalloc") == 11);\n{KERNEL}'
    assert project.configure(extension(more="hipify = false"), {"k.cu": source}).build().compiled == {"k.cu"}


@pytest.mark.wide("cuda")
def test_spaces_dollars_and_commas(gpu, tmp_path):
    odd = tmp_path / "a b$HOME,c:d"
    project = Project(odd / "my project")
    defines = r"""defines = ["PAIR=1,2", 'TEXT="a $b `c`, \"d\""', "SUM(a,b)=a + b", "TYPE=unsigned int"]"""
    checks = r"""
        #include "x.h"
        constexpr TYPE pair[] = {PAIR};
        static_assert(SUM(pair[0], pair[1]) == 3 && sizeof(TEXT) == sizeof("a $b `c`, \"d\""));
    """
    files = {"s $rc/k one.cu": checks + KERNEL, "s $rc/h.cpp": checks, "in,c $lude/x.h": ""}
    project.configure(extension(sources=["s $rc/*"], more=f'include-dirs = ["in,c $lude"]\n{defines}'), files)
    variable = f"{gpu.name.upper()}_HOME"
    shutil.copytree(os.environ[variable], odd / "tool kit", symlinks=True, copy_function=_link_or_copy)
    (odd / "torch").symlink_to(os.environ.get("HIPEXT_TORCH") or rocm_torch.TORCH.parent)
    options = {variable: odd / "tool kit", "HIPEXT_TORCH": odd / "torch", "XDG_CACHE_HOME": odd / "cache"}
    assert project.build(**options).compiled == {"s $rc/k one.cu", "s $rc/h.cpp"}
    assert "nothing to compile" in project.build(**options).log


def _link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


@pytest.mark.wide("cuda")
def test_generated_sources(project, gpu):
    generator = """
        import pathlib, sys
        out = pathlib.Path(sys.argv[1])
        (out / "archs.h").write_text(f"// {sys.argv[2]}\\n#include <cuda_runtime.h>\\n")
        for name in pathlib.Path("tools/names.txt").read_text().split():
            (out / f"{name}.cu").write_text(f'#include "archs.h"\\n__global__ void {name}(cudaError_t*) {{}}')
    """
    table = extension(sources=["{out}/*.cu"], more='generate = [["{python}", "tools/make.py", "{out}", "{archs}"]]')
    project.configure(table, {"tools/make.py": generator, "tools/names.txt": "first second"})
    assert project.build().compiled == {"{out}/first.cu", "{out}/second.cu"}
    assert next(project.root.glob("build/**/generated/*/archs.h")).read_text().startswith(f"// {gpu.one}\n")
    wheel = project.write({"tools/names.txt": "first third"}).build()
    assert wheel.compiled == {"{out}/third.cu"}
    assert b"second" not in wheel.read(".so")


@pytest.mark.wide("rocm")
def test_a_dispatcher_is_told_what_was_built(project, gpu):
    table = f"""{extension(sources=["*.cu", "dispatch.cpp"])}
        [[tool.hipext.overrides]]
        files = ["special.cu"]
        cuda.archs = ["9.0a"]
        rocm.needs = ["wmma"]
    """
    dispatch = """
        #if defined(HIPEXT_BUILT_SPECIAL_CU) != (defined(HIPEXT_HAS_SM_90A) || defined(HIPEXT_HAS_WMMA))
        #error the macros disagree
        #endif
        #ifdef HIPEXT_BUILT_SPECIAL_CU
        extern "C" int has_special_path() { return 1; }
        #endif
    """
    special = "#if defined(__gfx942__) || __CUDA_ARCH__ == 800\n#error\n#endif\n__global__ void special() {}"
    project.configure(table, {"dispatch.cpp": dispatch, "special.cu": special})
    assert b"has_special_path" not in project.build().read(".so")
    assert b"has_special_path" in project.build("--archs", "8.0 9.0" if gpu.name == "cuda" else "gfx942 gfx1100").read(
        ".so"
    )


def test_device_calls_between_files(project, gpu):
    files = {
        "k.cu": "__device__ float other(float);\n__global__ void kernel(float* x) { *x = other(*x); }",
        "other.cpp": "__device__ float other(float x) { return 2 * x; }",
    }
    wheel = project.configure(extension(more='device-sources = ["other.cpp"]\nrdc = true'), files).build()
    assert wheel.python("import demo._C; print(demo._C.__name__)") == "demo._C"
    assert "RPATH" not in wheel.log


@pytest.mark.slow
def test_host_code_needs_no_toolkit_and_takes_c_openmp_and_libraries(project, tmp_path):
    project.write(
        {"lib/seven.c": "int seven(void) { return 7; }", "exports.map": "{ global: total; PyInit_*; local: *; };"}
    )
    run("cc", "-c", "-fPIC", "seven.c", cwd=project.root / "lib")
    run("ar", "rc", "libseven.a", "seven.o", cwd=project.root / "lib")
    files = {
        "a.c": "int seven(void);\nint fourteen(void) { int class = 2; return class * seven(); }",
        "b.cpp": """
            #include <omp.h>
            extern "C" int fourteen();
            extern "C" int total() { return fourteen() + EXTRA + (_OPENMP && omp_get_max_threads()); }
        """,
    }
    more = """
        openmp = true
        libraries = ["seven"]
        library-dirs = ["lib"]
        link-flags = ["-Wl,--version-script=exports.map"]
    """
    project.configure(extension(sources=files, more=more), files)
    wheel = project.build(
        CUDA_HOME=tmp_path / "absent", CXXFLAGS="-DEXTRA=100", LDFLAGS=f"-Wl,-rpath,{tmp_path} -Wl,-O1"
    )
    [binary] = wheel.unpack().rglob("*.so")
    assert ctypes.CDLL(binary).total() == 115
    assert not re.search("RPATH|RUNPATH", run("readelf", "--dynamic", binary).stdout)
    assert wheel.manifest["toolkit"] is None


def test_headers_that_the_toolkit_lacks_come_from_the_wheels_beside_torch(project, cuda):
    assert not (need(cuda_rig.toolkit) / "include/cusparse.h").exists()
    source = f"#include <cusparse.h>\n#include <cublas_v2.h>\nauto create = cublasCreate;\n{KERNEL}"
    wheel = project.configure(extension(more='libraries = ["cublas"]'), {"k.cu": source}).build()
    assert b"libcublas.so.13" in wheel.read(".so")


@pytest.mark.wide("rocm")
def test_debug_information_only_when_asked(project, gpu):
    project.configure(extension(more='flags = ["-O3"]'))
    assert b".debug_info" not in project.build().read(".so")
    binary = project.build("--debug").read(".so")
    assert b".debug_info" in binary
    assert str(project.root).encode() in binary


def test_the_headers_that_hipext_ships(project, gpu):
    source = """
        #include <cuda_bf16.h>
        #include <hipext/half.h>
        #include <hipext/launch.h>
        #include <hipext/wave.h>
        #if defined(__gfx942__)
        static_assert(hipext::wave_size == 64);
        #elif defined(__gfx1100__) || defined(__CUDA_ARCH__)
        static_assert(hipext::wave_size == 32);
        #endif
        __global__ void kernel(float* x, nv_bfloat162* y, const __grid_constant__ int n) {
          if (n < 0) __trap();
          __stcs(x, hipext::shuffle(hipext::wave_sum(__ldcs(x)), 0));
          y[0] = __floats2bfloat162_rn(x[0], x[1]);
          y[1] = __float2bfloat162_rn(hipext::to_float(hipext::from_float<hipext::float16>(x[0])));
        }
        void launch() {
          kernel<<<1, 64, 0, hipext::current_stream(0)>>>(nullptr, nullptr, 0);
          hipext::check_launch("kernel");
        }
    """
    wheel = project.configure(extension(), {"k.cu": source}).build(
        "--archs", f"{gpu.one} gfx1100" if gpu.name == "rocm" else gpu.one
    )
    assert wheel.python("import demo._C; print('loaded')") == "loaded"


@pytest.mark.skipif(usable_cores() < 2, reason="no core is idle")
def test_idle_cores_split_a_file_unless_the_build_is_reproducible_or_the_project_decides(project, cuda):
    def splits(*flags, **variables):
        project.configure(extension(more=f"flags = {json.dumps(['--verbose', *flags])}"), {"k.cu": KERNEL})
        project.build("--jobs", 2, **variables)
        [log] = project.root.glob("build/hipext/*/build.log")
        [ptxas] = re.findall(r"(?m)^#\$ ptxas .*", log.read_text())
        return set(re.findall(r"-split-compile=(\d+)", ptxas))

    assert splits() == {"2"}
    assert splits("--split-compile=3") == {"3"}
    assert splits("-G") == splits(SOURCE_DATE_EPOCH=0) == set()
