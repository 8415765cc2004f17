import os
import shutil
import signal
import subprocess
import sys
import textwrap

import pytest

import hipext
from tests.support import executable, python, run, wait_until

TWINS = """
import hipext, pathlib
root = pathlib.Path({root!r})
module = hipext.load("answer", [root / "csrc/answer.cpp", root / "csrc/kernel.cu"], build_directory=root / "build")
print(module.answer())
"""
NO_PROCESS = """
import sys
sys.addaudithook(lambda event, arguments: event == "subprocess.Popen" and sys.exit("a process was started"))
"""


@pytest.fixture
def script(project):
    return TWINS.format(root=str(project.fixture("twins").root))


def start(script, **variables):
    environ = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    return subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, env=environ, start_new_session=True
    )


@pytest.mark.wide("cuda")
def test_a_call_written_for_nvcc(project, gpu):
    code = f"""
        import os
        from hipext import load
        os.chdir({str(project.fixture("bf16_jit").root)!r})
        flags = ["-res-usage", "-DWIDTH=64", "--use_fast_math", "-O3", "-Xptxas -O3", "--extra-device-vectorization"]
        path = load("bf16_jit", ["halve.cu", "halve.cpp"], is_python_module=False, extra_cuda_cflags=flags)
        print(torch.ops.bf16_jit.halve.default._schema, path.endswith("bf16_jit.so"))
    """
    before = project.snapshot()
    assert (
        python(code, HIPEXT_ARCHS="gfx1151" if gpu.name == "rocm" else "9.0") == "bf16_jit::halve(Tensor x) -> () True"
    )
    assert project.snapshot() == before


def test_a_warm_call_starts_no_process_and_any_change_is_seen(project, cuda, script):
    assert python(script) == python(NO_PROCESS + script) == "42"
    for variable, value in [("HIPEXT_ARCHS", "9.0"), ("CXXFLAGS", "-DX"), ("CXX", "g++"), ("HIPEXT_DIALECT", "hip")]:
        assert "a process was started" in python(NO_PROCESS + script, fails=True, **{variable: value})
    edit = "path = root / 'csrc/answer.h'\npath.write_text(path.read_text().replace('42', '43'))"
    assert python(script + edit + script) == "42\n43"
    for path in project.root.glob("build/hipext/*/answer.so"):
        path.write_bytes(b"damaged")
    assert python(script) == "43"


def test_eight_processes_at_once_compile_once(cuda, script, tmp_path):
    counter = executable(tmp_path / "count", f'echo >>{tmp_path}/compiles\nexec "$@"')
    processes = [start(script, HIPEXT_LAUNCHER=counter) for _ in range(8)]
    assert [process.communicate()[0] for process in processes] == ["42\n"] * 8
    assert (tmp_path / "compiles").read_text() == "\n" * 3


def test_a_process_killed_in_the_middle_of_a_build(cuda, script, tmp_path):
    stall = executable(
        tmp_path / "stall", f'"$@"\nfor last; do :; done\n: >"$last"\ntouch {tmp_path}/started\nexec sleep 600'
    )
    with start(script, HIPEXT_LAUNCHER=stall) as victim:
        wait_until((tmp_path / "started").exists)
        os.killpg(victim.pid, signal.SIGKILL)
    assert python(script) == "42"


def test_machines_whose_locks_do_not_meet(project, cuda, script, tmp_path):
    """Each sees another boot id, as two machines on a shared file system do."""
    other_machine = """
        import os, pathlib
        read = pathlib.Path.read_bytes
        pathlib.Path.read_bytes = lambda path: b"%d" % os.getpid() if path.name == "boot_id" else read(path)
    """
    meet = executable(
        tmp_path / "meet",
        f'(cd {tmp_path}; touch in.$RANK; until [ -e in.0 -a -e in.1 ]; do sleep 0.1; done)\nexec "$@"',
    )
    processes = [start(textwrap.dedent(other_machine) + script, HIPEXT_LAUNCHER=meet, RANK=rank) for rank in range(2)]
    assert [process.communicate(timeout=300)[0] for process in processes] == ["42\n"] * 2
    assert python(NO_PROCESS + script) == "42"


def test_load_inline_and_a_changed_source_in_one_process(cuda):
    code = r"""
        from hipext import load_inline
        for number in (1, 2):
            module = load_inline(
                "inline", "#include <pybind11/pybind11.h>\nconst char* text();",
                f'const char* text() {{ return TEXT "{number}"; }}',
                functions={"text": 'A "quoted" line.'}, extra_cuda_cflags=[r'-DTEXT=\"v\"'],
                no_implicit_headers=True, with_pytorch_error_handling=False,
            )
            print(module.text(), module.text.__doc__.splitlines()[-1])
    """
    assert python(code) == 'v1 A "quoted" line.\nv2 A "quoted" line.'


@pytest.mark.slow
def test_load_inline_with_torchs_headers():
    code = """
        from hipext import load_inline
        source = "torch::Tensor twice(torch::Tensor x) { return 2 * x; }"
        module = load_inline("whole", source, functions="twice", extra_cflags=["-O0"])
        print(module.twice(torch.ones(2)).tolist())
    """
    assert python(code, HIPEXT_BACKEND="cpu") == "[2.0, 2.0]"


def test_a_standalone_program(project, cpu):
    project.write({"main.cpp": '#include <cstdio>\nint main() { std::puts("alone"); }'})
    assert (
        run(hipext.load("alone", project.root / "main.cpp", is_python_module=False, is_standalone=True)).stdout
        == "alone\n"
    )


def test_failures_are_exceptions(project, cpu):
    project.write({"bad.cpp": "\nint x = y;"})
    for name, source, message in [
        ("bad", "bad.cpp", r"bad\.cpp:2"),
        ("../up", "bad.cpp", "C identifier"),
        ("gone", "gone.cpp", "matches no file"),
    ]:
        with pytest.raises(hipext.HipextError, match=message):
            hipext.load(name, [project.root / source])


def test_a_folder_of_headers_comes_to_exist_and_a_response_file_changes(project, cpu, tmp_path):
    source = '#if __has_include("value.h")\n#define VALUE 2\n#else\n#define VALUE 1\n#endif\n'
    project.write({"a.cpp": source + 'extern "C" int answer() { return VALUE + MORE; }\n', "flags": "-DMORE=10"})
    code = f"""
        import ctypes, hipext, pathlib
        root, later = pathlib.Path({str(project.root)!r}), pathlib.Path({str(tmp_path / "later")!r})
        def load():
            options = dict(extra_cflags=[f"@{{root}}/flags"], extra_include_paths=[later], is_python_module=False)
            print(ctypes.CDLL(hipext.load("appears", [root / "a.cpp"], **options)).answer(), end=" ")
        load()
        later.mkdir()
        (later / "value.h").touch()
        load()
        (root / "flags").write_text("-DMORE=20")
        load()
    """
    assert python(code) == "11 12 22"


def test_edits_that_no_time_shows_and_one_during_the_build(project, cpu, tmp_path):
    source = '#include <value.h>\nextern "C" int answer() { return VALUE + 10; }\n'
    project.write({"a.cpp": source, "../path/value.h": "#define VALUE 1\n"})
    header, trigger = tmp_path / "path/value.h", tmp_path / "trigger"
    edit = f"if [ -e {trigger} ]; then rm {trigger}; echo '#define VALUE 3' >{header}; fi"
    late = executable(tmp_path / "late", f'"$@" && case "$*" in *a.cpp*) {edit};; esac')
    code = f"""
        import ctypes, hipext, os, pathlib
        source, header = pathlib.Path({str(project.root / "a.cpp")!r}), pathlib.Path({str(header)!r})
        def load():
            print(ctypes.CDLL(hipext.load("timeless", [source], is_python_module=False)).answer(), end=" ")
        def edit(path, old, new):
            before = path.stat()
            path.write_text(path.read_text().replace(old, new))
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        load()
        edit(header, "1", "2")
        load()
        edit(source, "10", "20")
        open({str(trigger)!r}, "w").close()
        load()
        load()
    """
    assert python(code, CPATH=header.parent, HIPEXT_LAUNCHER=late) == "11 12 22 23"


def test_a_build_folder_serves_a_new_container_with_an_empty_cache(project, rocm, script, tmp_path):
    assert python(script, XDG_CACHE_HOME=tmp_path / "first") == "42"
    shutil.rmtree(tmp_path / "first")
    assert python(NO_PROCESS + script, XDG_CACHE_HOME=tmp_path / "second") == "42"
