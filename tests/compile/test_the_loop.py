"""The maintainer's day: an editor, a debugger, the log, an editable install and the disk."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import KERNEL, extension, hipext, keeping_time, run

FILES = {
    "csrc/k.cu": f'#include <cuda_runtime.h>\n#include "shared.h"\ncudaError_t status = cudaSuccess;\n{KERNEL}',
    "csrc/a.cpp": '#include "shared.h"\nextern "C" int answer() { return VALUE; }\n',
    "include/shared.h": "#define VALUE 1\n",
}
TABLE = extension(sources=["csrc/*.c*"], more='include-dirs = ["include"]\nflags = ["-lineinfo"]')


@pytest.mark.wide("rocm")
def test_what_a_build_leaves_still_works_after_it(project, gpu, tmp_path):
    project.configure(TABLE, FILES).build()
    [folder] = project.root.glob("build/hipext/*/")
    logged = re.findall(r"(?m)^cd .*$", (folder / "build.log").read_text())
    assert len(logged) == 4
    for line in logged:
        run("sh", "-c", line)

    [command] = (command for command in project.commands() if "k.cu" in command)
    [line] = (line for line in logged if "k.cu" in line)
    if gpu.name == "cuda":
        assert f" {project.root}/csrc/k.cu " in command
        run("sh", "-c", line.replace(" -c ", " -ptx ").rpartition(" -o ")[0] + f" -o {tmp_path}/k.s")
    else:
        assert f"-fdebug-prefix-map=.staged/={project.root}/ " in command
        run(
            "sh", "-c", line.replace(" -c ", " --offload-device-only -S ").rpartition(" -o ")[0] + f" -o {tmp_path}/k.s"
        )
    assert re.search(rf'\.file\s.*"{project.root}[/" ]+csrc[/" ]+k\.cu"', (tmp_path / "k.s").read_text())

    entries = json.loads((project.root / "build/compile_commands.json").read_text())
    assert sorted(entry["file"] for entry in entries) == [
        str(project.root / name) for name in ("csrc/a.cpp", "csrc/k.cu")
    ]
    for entry in entries:
        assert entry["file"] in entry["arguments"] and f"-I{project.root}/include" in entry["arguments"]
        run(*entry["arguments"], cwd=entry["directory"])
        assert Path(entry["directory"], entry["output"]).is_file()


@pytest.mark.skipif(not shutil.which("clangd"), reason="clangd is not installed")
def test_clangd_resolves_both_kinds_of_file(project, gpu):
    project.configure(TABLE, FILES).build()
    for name in ("csrc/a.cpp", "csrc/k.cu"):
        assert (
            "All checks completed, 0 errors"
            in run("clangd", f"--check={name}", "--check-lines=1", cwd=project.root).stderr
        )


def test_another_tools_database_is_left_alone(project, cpu):
    theirs = '[{"directory": "/", "file": "a.c", "command": "cc a.c"}]'
    table = extension(sources=["a.cpp"], more='backends = ["cpu"]')
    project.configure(table, {"a.cpp": "", "build/compile_commands.json": theirs}).build()
    assert (project.root / "build/compile_commands.json").read_text() == theirs


def test_a_file_that_grows_is_the_only_one_compiled(project, cuda):
    project.configure(extension(sources=["csrc/*.c*"], more='include-dirs = ["include"]'), FILES).build()
    assert project.write({"csrc/a.cpp": FILES["csrc/a.cpp"] + "// padding\n" * 300_000}).build().compiled == {
        "csrc/a.cpp"
    }


def test_an_editable_install_says_when_it_is_out_of_date(project, cpu, tmp_path):
    project.configure(extension(sources=["csrc/a*.cpp"], more='backends = ["cpu"]\ninclude-dirs = ["include"]'), FILES)
    wheel = project.hook("build_editable", tmp_path / "out").value
    site = tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, tmp_path / "out" / wheel)
    code = f"import site, ctypes; site.addsitedir({str(site)!r}); "
    code += "import demo._C as c; print(ctypes.CDLL(c.__file__).answer())"

    def imported():
        result = run(sys.executable, "-c", code, cwd=tmp_path)
        return result.stdout.strip(), result.stderr

    (project.root / "csrc/a.cpp").touch()
    assert imported() == ("1", "")
    keeping_time(project.root / "include/shared.h", "#define VALUE 2\n")
    answer, warning = imported()
    assert answer == "1" and "demo._C is out of date: include/shared.h changed" in warning
    run("sh", "-c", re.search(r"Run: (.*)", warning)[1])
    assert imported() == ("2", "")
    project.write({"csrc/added.cpp": ""})
    assert "demo._C is out of date: csrc/added.cpp" in imported()[1]
    hipext("clean", project.root)
    (project.root / "build/hipext/in-place.json").unlink()
    project.write({"include/shared.h": "#define VALUE 3\n"})
    assert "is out of date" in imported()[1]
