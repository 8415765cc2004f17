import json
import re

import pytest

from hipext._plan.flag_paths import operands, rooted
from hipext._plan.options import read_options
from hipext._plan.translate import for_clang
from tests.rig import cuda, rocm
from tests.support import extension, need, run


def flags_on(plan, torch, flags, key="flags"):
    report = plan(extension(more=f"{key} = {json.dumps(flags)}"), torch=torch)
    return report["extensions"][0]["flags"], [notice for notice in report["notices"] if "nvcc flags" in notice]


def test_nvcc_flags_are_dropped_on_rocm_with_one_notice(plan):
    given = ["-res-usage", "--use_fast_math", "-O3", "-Xptxas -O3", "--extra-device-vectorization"]
    flags, [notice] = flags_on(plan, "rocm", given)
    assert flags == ["-O3"]
    assert all(flag in notice for flag in given if flag != "-O3")
    assert flags_on(plan, "cuda", given) == (["-res-usage", "--use_fast_math", "-O3", "-Xptxas", "-O3", given[-1]], [])


@pytest.mark.parametrize(
    "flags",
    [
        "-I{}inc -I {}inc -isystem{}inc -iquote {}inc --include-path={}inc -Wp,-I,{}inc -Xcompiler=-I{}inc",
        "-Xcompiler -I -Xcompiler {}inc -Xcompiler -I{}inc,-I{}inc -Xpreprocessor -I -Xpreprocessor {}inc",
        "-L{}lib -Wl,-L,{}lib -Wl,-L -Wl,{}lib -Xlinker -L -Xlinker {}lib",
        "{}file @{}file -include {}file -include{}file -imacros {}file -Wl,--version-script={}file -Wl,-T,{}file",
        "-Wl,-T{}file -T{}file --include-directory={}inc --include-directory {}inc --include={}file",
        "-Dfile -D file -DX=file -l file -Wl,-soname,file -Wl,-soname=file -Wl,-h,file absent -Wl,-rpath,$ORIGIN",
    ],
)
def test_a_relative_path_in_any_spelling_starts_at_the_project(tmp_path, flags):
    (tmp_path / "file").touch()
    assert rooted(flags.replace("{}", "").split(), str(tmp_path)) == flags.replace("{}", f"{tmp_path}/").split()


def test_a_comma_in_the_projects_path_cuts_no_flag():
    assert rooted(["-Wl,-L,lib", "-Wl,-z,now"], "/a,b") == ["-Xlinker", "-L", "-Xlinker", "/a,b/lib", "-Wl,-z,now"]


def test_the_hosts_flags_may_come_in_one_string():
    assert rooted(["-Xcompiler", "-O2 -Iinc", "-Xcompiler=-DA='b c'"], "/a") == [
        "-Xcompiler",
        "-O2,-I/a/inc",
        "-Xcompiler=-DA='b c'",
    ]


def test_header_folders_are_found_in_any_spelling():
    flags = "-Ia -I b -Wp,-I,c -Xcompiler -I -Xcompiler d --include-path=e -include f -include-pch g -DI=h"
    assert operands(flags.split(), ["-I"]) == list("abcde")
    assert operands(flags.split(), ["-include"]) == ["f"]


EQUIVALENTS = [
    (["--optimize=3", "-O", "2"], ["-O3", "-O2"]),
    (["--ftz=true", "-fmad", "false"], ["-fgpu-flush-denormals-to-zero", "-ffp-contract=off"]),
    (["-lineinfo"], ["-gline-tables-only"]),
    (["--default-stream per-thread"], ["-fgpu-default-stream=per-thread"]),
    (["-U__CUDA_NO_HALF_OPERATORS__", "-DWITH_CUDA"], ["-U__HIP_NO_HALF_OPERATORS__", "-DWITH_CUDA"]),
    (["--define-macro", "A,B", "-DTEXT=a b"], ["-DA", "-DB", "-DTEXT=a b"]),
    (["-Xcompiler=-Wall,-fopenmp,-O2"], ["-Wall", "-Xarch_host", "-O2"]),
    (["-Werror", "all-warnings", "-Werror=return-type"], ["-Werror", "-Werror=return-type"]),
    (["-mllvm", "-enable-post-misched=0"], ["-mllvm", "-enable-post-misched=0"]),
    (["-Xptxas", "-v", "--maxrregcount", "64", "-t4", "-Xcudafe --diag_suppress=20012"], []),
]


@pytest.mark.parametrize(("given", "translated"), EQUIVALENTS)
def test_exact_equivalents(plan, given, translated):
    assert flags_on(plan, "rocm", given)[0] == translated


def test_rocm_flags_are_never_touched(plan):
    given = ["--use_fast_math", "-ffast-math", "-U__CUDA_NO_HALF_OPERATORS__"]
    assert flags_on(plan, "rocm", given, "rocm.flags") == (given, [])


@pytest.mark.parametrize("given", [["-std=c++17"], ["--std", "c++14"], ["--std=c++1z"]])
def test_an_old_standard_is_raised(plan, given):
    report = plan(extension(more=f'flags = {json.dumps(given)}\ncxx-flags = ["-std=gnu++17"]'))
    assert (report["extensions"][0]["flags"], report["extensions"][0]["cxx_flags"]) == (
        ["-std=c++20"],
        ["-std=gnu++20"],
    )
    assert "which torch 2.14 needs" in report["said"]


def test_a_standard_that_torch_accepts_stays(plan):
    assert flags_on(plan, {"version": "2.9.0+cu128", "cuda": "12.8"}, ["-std=c++17"])[0] == ["-std=c++17"]


def test_cuda_libraries_are_renamed_for_rocm(plan):
    assert plan(extension(more='libraries = ["cublas", "z"]'), torch="rocm")["extensions"][0]["libraries"] == [
        "hipblas",
        "z",
    ]


@pytest.mark.parametrize(
    ("given", "linked"),
    [
        (
            ["-Lcublas", "-lcublas", "-lcublasLt", "-lcublas_own"],
            ["-Lcublas", "-lhipblas", "-lhipblaslt", "-lcublas_own"],
        ),
        (["-l", "curand", "-l:libcudart.so.12"], ["-l", "hiprand", "-lamdhip64"]),
        (["-Wl,--no-as-needed,-lcufft,-lz", "-ltorch_cuda"], ["-Wl,--no-as-needed,-lhipfft,-lz", "-ltorch_hip"]),
    ],
)
def test_so_are_those_among_the_link_flags(plan, given, linked):
    def planned(key, torch):
        return plan(extension(more=f"{key} = {given}"), torch=torch)["extensions"][0]["link_flags"]

    assert planned("link-flags", "rocm") == linked
    assert planned("link-flags", "cuda") == planned("rocm.link-flags", "rocm") == given


@pytest.mark.slow
def test_every_option_of_nvcc_in_every_spelling_gives_flags_that_clang_takes():
    manual = run(need(cuda.toolkit) / "bin/nvcc", "--help").stdout
    documented = re.findall(r"^(--[\w-]+) *(\S.*?)? *\((-[\w-]+)\)", manual, re.MULTILINE)
    assert len(documented) > 120
    translated = {flag: None for _, flags in EQUIVALENTS for flag in [tuple(flags)]}
    for long, takes_value, short in documented:
        value = "c++20" if long == "--std" else "3"
        for name in (long, short):
            valued = takes_value or long in ("--dependency-output", "--qpp-config")
            for spelling in [[name, value], [f"{name}={value}"], [f"{name} {value}"]] if valued else [[name]]:
                [option] = read_options(spelling)
                assert option.name == long[2:], spelling
                if "macro" not in long and spelling != ["-Werror=3"]:
                    translated[for_clang(option)[0]] = None
    flags = [flag for group in translated for flag in group]
    root = need(rocm.toolkit)
    run(
        root / "llvm/bin/clang++",
        "-###",
        "-x",
        "hip",
        f"--rocm-path={root}",
        "--offload-arch=gfx942",
        *flags,
        "-c",
        "/dev/null",
    )
