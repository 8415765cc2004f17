import json
import sys
import zipfile

import pytest

from hipext._binary.device_code import cuda_targets, rocm_targets
from hipext._binary.summary import read_binary
from hipext._wheels.inspect import inspect_wheel
from hipext._wheels.manifest import read_manifest
from tests.fuzz import both_outcomes, mutations, survives_damage
from tests.rig import cuda, rocm, rocm_torch
from tests.support import KERNEL, REPOSITORY, hipext, need, run, stub_torch
from tests.test_example import bundled_targets, fatbin_targets


def found_in(binary):
    return {str(target) for targets in read_binary(binary).targets.values() for target in targets}


def section(binary, name):
    run("objcopy", "--dump-section", f"{name}={binary}.section", binary, f"{binary}.copy")
    return binary.with_name(f"{binary.name}.section").read_bytes()


@pytest.mark.slow
def test_cuda_code_agrees_with_cuobjdump(tmp_path):
    (tmp_path / "k.cu").write_text(KERNEL)
    codes = ["80,code=sm_80", "90a,code=sm_90a", "100f,code=[sm_100f,compute_100f]", "120,code=compute_120"]
    run(
        need(cuda.toolkit) / "bin/nvcc",
        *(f"-gencode=arch=compute_{code}" for code in codes),
        "-c",
        "k.cu",
        cwd=tmp_path,
    )
    assert found_in(tmp_path / "k.o") == {"8.0", "9.0a", "10.0f+PTX", "12.0+PTX"}
    # cuobjdump names a family's machine code for its first member.
    assert fatbin_targets(tmp_path / "k.o") - {"10.0"} == found_in(tmp_path / "k.o")
    assert survives_damage(cuda_targets, section(tmp_path / "k.o", ".nv_fatbin"))


def test_a_third_partys_library_agrees_with_cuobjdump():
    [library] = rocm_torch.TORCH.parent.glob("nvidia/*/lib/libcurand.so.*")
    assert found_in(library) == fatbin_targets(library) != set()


@pytest.mark.parametrize("version", [None, "2", "3"])
@pytest.mark.slow
def test_hip_code_agrees_with_the_bundler_and_every_object_counts(tmp_path, version, monkeypatch):
    monkeypatch.setenv("ROCM_HOME", str(root := need(rocm.toolkit)))
    for name, targets in {"a": ["gfx90a:xnack+", "gfx11-generic"], "b": ["gfx906"]}.items():
        (tmp_path / f"{name}.hip").write_text(f"#include <hip/hip_runtime.h>\n__global__ void {name}() {{}}")
        flags = [
            f"--rocm-path={root}",
            "-fPIC",
            *(f"--offload-arch={target}" for target in targets),
            *(["--offload-compress"] if version else []),
        ]
        run(
            root / "llvm/bin/clang++",
            *flags,
            "-c",
            f"{name}.hip",
            cwd=tmp_path,
            COMPRESSED_BUNDLE_FORMAT_VERSION=version or "3",
        )
        assert found_in(tmp_path / f"{name}.o") == bundled_targets(tmp_path / f"{name}.o", tmp_path) == set(targets)
    run("c++", "-shared", "a.o", "b.o", "-o", "both.so", cwd=tmp_path)
    assert found_in(tmp_path / "both.so") == {"gfx90a:xnack+", "gfx11-generic", "gfx906"}
    assert survives_damage(rocm_targets, section(tmp_path / "both.so", ".hip_fatbin"))


def test_a_damaged_manifest(release):
    assert survives_damage(read_manifest, release.wheel.read("hipext.json"))


def test_a_manifest_with_any_value_in_any_place(release):
    texts = (json.dumps(document).encode() for document in mutations(release.wheel.manifest))
    assert both_outcomes(read_manifest, texts)


def test_a_manifest_of_format_1_opens_whole():
    stored = (REPOSITORY / "tests/wheels/manifest-1.json").read_bytes()
    assert json.loads(read_manifest(stored).to_json()) == json.loads(stored)


def test_a_damaged_library(release, tmp_path):
    def read(data):
        (tmp_path / "a.so").write_bytes(data)
        read_binary(tmp_path / "a.so")

    [name] = [name for name in release.wheel.names() if "/_C." in name]
    assert survives_damage(read, release.wheel.read(name), reach=2500)


def test_a_damaged_wheel(release, tmp_path):
    def read(data):
        (tmp_path / release.wheel.path.name).write_bytes(data)
        inspect_wheel(tmp_path / release.wheel.path.name, None)

    assert survives_damage(read, release.wheel.path.read_bytes(), reach=900)


@pytest.mark.parametrize(
    ("old", "new", "lie"),
    [
        ("cu130.torch2.14", "rocm7.2.torch2.14", "the name says rocm, and it holds code for cuda"),
        ("cu130.torch2.14", "cu12torch2.4cxx11abiTRUE", "it needs libcudart.so.13"),
        ("torch2.14", "torch2.9", "not the manifest's"),
        ("-1.0+", "-1.1+", "METADATA says 1.0"),
        ("-linux_", "-manylinux2014_", "promises glibc 2.17"),
        ("-linux_x86_64", "-any", "the name says any"),
        (f"-cp3{sys.version_info.minor}-linux", "-abi3-linux", "the name says abi3"),
    ],
)
def test_a_name_that_lies(release, cli, tmp_path, old, new, lie):
    newer = {".so": lambda data: data.replace(b"GLIBC_2.", b"GLIBC_9.")}
    report = cli("inspect", release.altered(tmp_path, members=newer, name=release.wheel.path.name.replace(old, new)))
    assert report["status"] == 1
    assert lie in "\n".join(report["wheels"][0]["name_problems"])


def test_whether_it_would_load(release, cli, tmp_path):
    def problems(wheel, *words):
        return "\n".join(cli("inspect", wheel, *words)["wheels"][0]["load_problems"])

    assert problems(release.wheel.path) == ""
    assert "it is for CUDA, and torch is 2.13.0+cpu" in problems(
        release.wheel.path, "--torch", stub_torch(tmp_path, "2.13.0+cpu")
    )
    assert "It would load here." in hipext("inspect", release.wheel.path).stdout


@pytest.mark.slow
def test_a_wheel_of_another_builder_is_not_run_unless_asked(cli, tmp_path):
    (tmp_path / "x.cpp").write_text(f"""
        #include <cstdio>
        #include <string>
        namespace c10 {{ void gone(const std::string&); }}
        void use() {{ c10::gone(""); }}
        static auto trace = std::fopen("{tmp_path}/ran", "w");""")
    run("c++", "-shared", "-fPIC", "-D_GLIBCXX_USE_CXX11_ABI=0", "x.cpp", "-o", "x.so", cwd=tmp_path)
    with zipfile.ZipFile(wheel := tmp_path / "other-1.0-py3-none-linux_x86_64.whl", "w") as archive:
        archive.write(tmp_path / "x.so", "other/x.so")
    [report] = cli("inspect", wheel)["wheels"]
    assert (report["manifest"], report["binaries"][0]["cxx11_abi"]) == (None, False)
    assert [
        "C++ ABI is the old one" in report["load_problems"][0],
        "c10::gone(std::string const&), which torch" in report["load_problems"][1],
    ] == [True, True]
    assert not (tmp_path / "ran").exists()
    assert "undefined symbol" in cli("inspect", wheel, "--load")["error"]


@pytest.mark.slow
@pytest.mark.parametrize("when", ["Static()", "~Static()"])
def test_a_crash_on_loading_or_at_exit_is_named(cli, tmp_path, when):
    (tmp_path / "x.cpp").write_text(f"""
        #include <stdexcept>
        struct Static {{ {when} noexcept(false) {{ throw std::runtime_error("no licence"); }} }} one;
        extern "C" void* PyInit_other() {{ return nullptr; }}""")
    run("c++", "-shared", "-fPIC", "x.cpp", "-o", "x.so", cwd=tmp_path)
    with zipfile.ZipFile(wheel := tmp_path / "other-1.0-py3-none-linux_x86_64.whl", "w") as archive:
        archive.write(tmp_path / "x.so", "other/x.so")
    assert "no licence" in cli("inspect", wheel, "--load")["error"]


def test_files_that_are_no_wheels(cli, tmp_path):
    (tmp_path / "a-1-py3-none-any.whl").write_text("text")
    (tmp_path / "a.json").write_text("[]")
    assert "not a sound wheel" in cli("inspect", tmp_path / "a-1-py3-none-any.whl")["error"]
    assert "No such file" in cli("inspect", tmp_path / "b-1-py3-none-any.whl")["error"]
    assert "not named like a wheel" in cli("inspect", tmp_path / "a.zip")["error"]
    assert "is not the output of" in cli("inspect", tmp_path / "a.json", tmp_path / "a.json")["error"]
