"""One script runs under torch's own builder and under `hipext run`, and must get the same results."""

import json
import os
import sys
import textwrap
from pathlib import Path

import pytest

from tests.owner.conftest import MODULE
from tests.support import KERNEL, Project, run, static_library

_START = """\
import ctypes, inspect, json, os, pathlib, subprocess, torch
from torch.utils import cpp_extension as builder
results = {}

def record(label, compute):
    try:
        results[label] = compute()
    except (TypeError, ValueError, AttributeError) as error:
        results[label] = type(error).__name__

def in_order(function, values):
    '''Every parameter that this release of torch has, so that a new one fails the test.'''
    return {name: values[name] for name in inspect.signature(function).parameters}

def seen(path):
    library = ctypes.CDLL(str(path))
    functions = {name: getattr(library, name) for name in ("host", "device") if hasattr(library, name)}
    for function in functions.values():
        function.restype = ctypes.c_char_p
    texts = {name: call().decode().replace("0x030a", "0x030A") for name, call in functions.items()}
    found = {name: dict(pair.split("=", 1) for pair in text.split(";")) for name, text in texts.items()}
    return found | {name: getattr(library, name)() for name in ("linked", "from_c") if hasattr(library, name)}

def run_path(path):
    return subprocess.check_output(["patchelf", "--print-rpath", os.path.realpath(path)], text=True).strip().split(":")
"""
_END = "\nprint(json.dumps(results, default=str).replace(os.getcwd(), '.'))\n"
_MACROS = (
    *("PLAIN", "NUMBER", "WORDS", "EMPTY", "GONE", "BACK", "HOST_FLAG", "DEVICE_FLAG", "BOTH", "FROM_HEADER", "SHELL"),
    *("TORCH_EXTENSION_NAME", "TORCH_API_INCLUDE_EXTENSION_H", "Py_LIMITED_API", "NDEBUG", "__cplusplus", "USE_ROCM"),
    *("WITH_HIP", "OWN_HIP", "ADDED", "__CUDA_NO_HALF2_OPERATORS__", "__HIP_NO_HALF_OPERATORS__"),
)
_SHOW = (
    '#if __has_include("own.h")\n#include "own.h"\n#endif\n'
    "#define QUOTED(...) #__VA_ARGS__\n#define VALUE(name) QUOTED(name)\n"
    'extern "C" const char* %s() { return ' + ' ";" '.join(f'"{name}=" VALUE({name})' for name in _MACROS) + "; }\n"
)
_FILES = {
    "host.cpp": _SHOW % "host",
    "device.cu": _SHOW % "device" + KERNEL,
    "module.cpp": MODULE,
    "headers/own.h": "#define FROM_HEADER 5\n",
    "linked.cpp": 'extern "C" int one(), two(), four();\nextern "C" int linked() { return one() + two() + four(); }\n',
    "part.c": "int in_c(void) { return sizeof('c'); }\n",
    "calls_c.cpp": 'int in_c();\nextern "C" int from_c() { return in_c(); }\n',
}


@pytest.fixture
def compared(tmp_path, under_run):
    """Gives the results, once they are known to be equal. Each run has its own folder, as torch writes there."""

    def call(script, file="main.py"):
        answers = []
        for side in ("torch", "hipext"):
            root = Project(tmp_path / side).write({**_FILES, file: _START + textwrap.dedent(script) + _END}).root
            for name, value in {"one": 1, "two": 2, "four": 4}.items():
                static_library(root / f"libs/lib{name}.a", f"int {name}(void) {{ return {value}; }}")
            variables = {"TORCH_CUDA_ARCH_LIST": "8.0", "PYTORCH_ROCM_ARCH": "gfx942", "TORCH_NO_COMPILER_WRAPPER": 1}
            variables |= {"TORCH_EXTENSIONS_DIR": root / "extensions", "PYTHONPATH": os.environ.get("HIPEXT_TORCH", "")}
            if side == "hipext":
                result = under_run(file, cwd=root, **variables)
            else:
                for runtime in Path(os.environ.get("CUDA_HOME", root)).glob("lib/libcudart.so.??"):
                    (root / "libs/libcudart.so").symlink_to(runtime)  # NVIDIA's wheels lack the name that torch links.
                result = run(sys.executable, file, cwd=root, LIBRARY_PATH=root / "libs", **variables)
            answers.append(json.loads(result.stdout.splitlines()[-1]))
        theirs, ours = answers
        assert ours == theirs
        return ours

    return call


_OBJECTS = """
import copy, setuptools
assert torch.version.hip or torch.version.cuda
for name, value in sorted(vars(builder).items()) + [(name, getattr(builder, name)) for name in builder.__all__]:
    if inspect.isfunction(value):
        results[f"signature of {name}"] = [value.__name__, str(inspect.signature(value))]

values = dict(
    name="a.b", sources=["host.cpp"], include_dirs=["headers"], define_macros=[("A", "1")], undef_macros=["B"],
    library_dirs=["libs"], libraries=["one"], runtime_library_dirs=["$ORIGIN"], extra_objects=["libs/libtwo.a"],
    extra_compile_args={"nvcc": ["-O1"]}, extra_link_args=["-s"], export_symbols=["host"], swig_opts=["-c++"],
    depends=["headers/own.h"], language="c", optional=True, py_limited_api=True, dlink=True, dlink_libraries=["four"],
)
every = [one for base in setuptools.Extension.__mro__[:-1] for one in inspect.signature(base.__init__).parameters]
assert set(every) - set(values) <= {"self", "args", "kw"}, every

def made(function, /, *arguments, **options):
    arguments, options = copy.deepcopy((arguments, options))
    return vars(function(*arguments, **options)), options  # torch adds to the caller's own lists.

for function in (builder.CppExtension, builder.CUDAExtension):
    label = function.__name__
    for count in range(len(values) - 2):
        record(f"{label}, {count} by position", lambda: made(function, *list(values.values())[:count]))
    record(f"{label}, all by keyword", lambda: made(function, **values))
    for key, value in list(values.items())[2:]:
        for given in (value, type(value)(), None):
            record(f"{label}({key}={given})", lambda: made(function, "a", ["host.cpp"], **{key: given}))

for function in (builder.include_paths, builder.library_paths):
    for device in ("cpu", "cuda"):
        for with_torch in (True, False):
            given = dict(device_type=device, torch_include_dirs=with_torch, cross_target_platform=None)
            given = in_order(function, given)
            results[f"{function.__name__}({given})"] = [function(*given.values()), function(**given), function()]
given = dict(name="some", verbose=False)
results["folder"] = [builder._get_build_directory(*given.values()), builder._get_build_directory(**given)]

class Own(builder.BuildExtension):
    def __init__(self, *arguments, **options):
        self.heard = {key: value for key, value in options.items() if key != "dist"}
        super().__init__(*arguments, **options)

modules = [builder.CppExtension("a.b", ["host.cpp"]), setuptools.Extension("a.plain", ["part.c"])]
for options in ({}, {"use_ninja": False}, {"no_python_abi_suffix": True}, {"parallel": 3, "own": "yes"}):
    for kind, make in {"class": Own.with_options(**options), "call": lambda dist: Own(dist=dist, **options)}.items():
        command = make(setuptools.Distribution({"ext_modules": modules}))
        command.ensure_finalized()
        results[f"{kind} with {options}"] = [
            *(command.heard, command.use_ninja, command.no_python_abi_suffix, command.parallel),
            *(command.get_ext_filename(ext_name=module.name) for module in modules),
        ]
results["twice"] = Own.with_options(a=1, b=1).with_options(b=2)(setuptools.Distribution()).heard
results["members"] = [hasattr(Own, name) for name in ("_check_abi", "_hipify_compile_flags", "_add_gnu_cpp_abi_flag")]
command._add_compile_flag(modules[0], "-DA")
command._define_torch_extension_name(modules[0])
results["helpers"] = modules[0].extra_compile_args
record("both kinds", lambda: builder.load("a", "host.cpp", is_standalone=True))
record("no such function", lambda: builder.load_inline("a", "", functions=1))
"""


@pytest.mark.any_rocm
@pytest.mark.wide("cuda")
def test_signatures_objects_and_refusals(gpu, compared):
    results = compared(_OBJECTS)
    extension, _ = results["CUDAExtension(libraries=['one'])"]
    assert extension["libraries"][:2] == ["one", "c10"]
    assert any(folder.endswith("torch/include") for folder in extension["include_dirs"])
    assert results["class with {'no_python_abi_suffix': True}"][-2:] == ["a/b.so", "a/plain.so"]
    assert (results["CppExtension, 3 by position"], results["both kinds"]) == ("TypeError", "ValueError")


_EDITED_LISTS = """
builder.COMMON_NVCC_FLAGS.remove("-D__CUDA_NO_HALF2_OPERATORS__")
builder.COMMON_HIPCC_FLAGS.remove("-D__HIP_NO_HALF_OPERATORS__=1")
(builder.COMMON_HIP_FLAGS if torch.version.hip else builder.COMMON_NVCC_FLAGS).append("-DADDED=6")
"""
_SETUP = """
import setuptools
modules = [
    builder.CUDAExtension(
        "every",
        ["host.cpp", os.path.abspath("device.cu"), "linked.cpp", "part.c", "calls_c.cpp"],
        include_dirs=[os.path.abspath("headers"), "absent"],
        define_macros=[("PLAIN", None), ("NUMBER", 3), ("WORDS", '"a b"'), ("EMPTY", ""), ("GONE", 1), ("GONE",)],
        undef_macros=["BACK", "NDEBUG"],
        library_dirs=["libs", "absent"],
        libraries=["one"],
        runtime_library_dirs=["$ORIGIN/own"],
        extra_objects=["libs/libtwo.a"],
        extra_compile_args={"cxx": ["-DHOST_FLAG=1", "-DBACK=2"], "nvcc": ["-DDEVICE_FLAG=1", "-DOWN_CUDA=7"]},
        extra_link_args=["-Wl,--whole-archive", "libs/libfour.a", "-Wl,--no-whole-archive"],
        export_symbols=["host"],
        depends=["headers/own.h", "absent.h"],
        language="c",
        optional=True,
    ),
    builder.CUDAExtension("listed", ["host.cpp", "device.cu"], extra_compile_args=["-DBOTH=2"], py_limited_api=True),
    builder.CppExtension("host", [pathlib.Path("host.cpp")]),
]
setuptools.setup(
    script_args=["build_ext", "--build-lib", "out", "--define", "SHELL"],
    name="theirs", packages=[], ext_modules=modules, cmdclass={"build_ext": builder.BuildExtension},
)
for path in pathlib.Path("out").iterdir():
    results[path.name.partition(".")[0]] = {"file": path.name, "finds": "$ORIGIN/own" in run_path(path), **seen(path)}
"""


def test_what_an_extensions_files_are_compiled_and_linked_with(gpu, compared):
    results = compared(_EDITED_LISTS + _SETUP, "setup.py")
    every = results["every"]
    assert (every["linked"], every["from_c"], every["finds"]) == (7, 1, True)
    assert [every["host"][name] for name in ("WORDS", "GONE", "BACK", "FROM_HEADER")] == ['"a b"', "GONE", "2", "5"]
    assert (every["device"]["ADDED"], every["device"]["HOST_FLAG"]) == ("6", "HOST_FLAG")
    assert (results["listed"]["device"]["BOTH"], results["listed"]["file"]) == ("2", "listed.abi3.so")


def test_a_link_of_device_code_across_files(cuda, compared):
    script = """
        import setuptools
        pathlib.Path("caller.cu").write_text("__device__ int far();\\n__global__ void near(int* x) { *x = far(); }\\n")
        pathlib.Path("far.cu").write_text("__device__ int far() { return 1; }\\n")
        nvcc = os.path.join(builder.CUDA_HOME, "bin/nvcc")
        subprocess.check_call([nvcc, *"-lib -rdc=true -arch=sm_80 -Xcompiler -fPIC far.cu -o libs/libfar.a".split()])
        flags = {"nvcc": ["-rdc=true"], "nvcc_dlink": ["-dlink", f"-L{os.getcwd()}/libs", "-lfar"]}
        module = builder.CUDAExtension(
            "across", ["host.cpp", "caller.cu"], extra_compile_args=flags, libraries=["far"], library_dirs=["libs"]
        )
        setuptools.setup(
            script_args=["build_ext", "--build-lib", "out"],
            name="theirs", packages=[], ext_modules=[module], cmdclass={"build_ext": builder.BuildExtension},
        )
        results["across"] = seen(*pathlib.Path("out").iterdir())
    """
    assert compared(script, "setup.py")["across"]["host"]["TORCH_EXTENSION_NAME"] == "across"


_LOAD = r"""
def with_folder(name):
    os.makedirs(f"{name}/near")
    os.link("libs/libfour.a", f"{name}/near/libfour.a")
    return os.path.abspath(name)

def values(name):
    libs = os.path.abspath("libs")
    return dict(
        name=name,
        sources=["module.cpp", "host.cpp", "device.cu", "linked.cpp", "part.c", "calls_c.cpp"],
        cpp_sources=[pathlib.Path(file).read_text() for file in ("module.cpp", "host.cpp", "linked.cpp")],
        cuda_sources=pathlib.Path("device.cu").read_text(),
        extra_cflags=[" -DNUMBER=4 -DHOST_FLAG", r'-DWORDS=\"a\"', "-DSHELL=`echo 8`", "-DBOTH=1"],
        extra_cuda_cflags=["-DDEVICE_FLAG=1", "-UPLAIN"],
        extra_ldflags=[f"-L{libs}", "-lone", f"{libs}/libtwo.a", "-Lnear -lfour", "-Wl,-rpath,/a'$$'b"],
        extra_include_paths=[" headers ", "absent"],
        build_directory=with_folder(name),
        verbose=False, with_cuda=True, is_python_module=True, is_standalone=False, keep_intermediates=False,
        sycl_sources=None, extra_sycl_cflags=None, with_sycl=None,
        functions=None, with_pytorch_error_handling=False, use_pch=False, no_implicit_headers=True,
    )

def describe(module):
    return {"name": module.__name__, "finds": "/a$b" in run_path(module.__file__), **seen(module.__file__)}

results["by position"] = describe(builder.load(*in_order(builder.load, values("first")).values()))
results["inline"] = describe(builder.load_inline(*in_order(builder.load_inline, values("second")).values()))

given = values("third") | dict(sources="host.cpp", extra_ldflags=None, is_python_module=False, with_cuda=None)
path = builder.load(**in_order(builder.load, given))
results["a library, by keyword"] = [path, seen(path)]
given = values("fourth") | dict(cuda_sources=None, with_cuda=False, build_directory=None, extra_ldflags=None)
given["cpp_sources"].pop()
results["inline, by keyword"] = describe(builder.load_inline(**in_order(builder.load_inline, given)))
pathlib.Path("program.cpp").write_text("int main() { return 9; }")
path = builder.load("a-program", ["program.cpp"], is_python_module=False, is_standalone=True)
results["a program"] = [path, subprocess.call([path])]
"""


@pytest.mark.wide("cuda")
def test_what_load_and_load_inline_compile_and_link_with(gpu, compared):
    results = compared(_EDITED_LISTS + _LOAD)
    first = results["by position"]
    assert (first["linked"], first["from_c"], first["finds"], first["host"]["SHELL"]) == (7, 1, True, "8")
    assert first["device"]["NUMBER"] == results["inline"]["device"]["NUMBER"] == {"rocm": "4"}.get(gpu.name, "NUMBER")
    assert results["a program"] == ["./extensions/a-program/a-program", 9]


@pytest.mark.any_rocm
def test_a_caller_that_knows_only_cuda_gets_what_nvcc_would(rocm, tmp_path, under_run):
    script = """
        import other
        builder.COMMON_NVCC_FLAGS.remove("-D__CUDA_NO_HALF_OPERATORS__")
        results["theirs"] = seen(builder.load("theirs", "device.cu", ["-DNUMBER=4"], is_python_module=False))
        results["adopted"] = seen(other.path)
    """
    other = """\
        import hipext
        flags = ["-DNUMBER=4 -DBOTH=1", "-fno-gnu-unique"]
        path = hipext.load("adopted", "device.cu", flags, ["-UBOTH", "-DBOTH=2"], is_python_module=False)
    """
    Project(tmp_path).write({**_FILES, "main.py": _START + textwrap.dedent(script) + _END, "other.py": other})
    theirs, adopted = (one["device"] for one in json.loads(under_run("main.py", cwd=tmp_path).stdout).values())
    assert (theirs["NUMBER"], theirs["__HIP_NO_HALF_OPERATORS__"]) == ("NUMBER", "__HIP_NO_HALF_OPERATORS__")
    assert (adopted["NUMBER"], adopted["BOTH"]) == ("4", "2")


def test_hipexts_own_functions_have_torchs_parameters():
    script = """\
        import hipext, inspect
        from torch.utils import cpp_extension
        for name in ("load", "load_inline"):
            ours, theirs = (inspect.signature(getattr(module, name)).parameters for module in (hipext, cpp_extension))
            assert list(ours) == list(theirs)
            assert all(ours[key].default == theirs[key].default for key in ours)
    """
    run(sys.executable, "-c", textwrap.dedent(script))
