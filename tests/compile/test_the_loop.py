"""The maintainer's day: an editor, a debugger, the log, an editable install and the disk."""

import json
import os
import re
import shutil
import sys
import time
from pathlib import Path

import pytest

from hipext._host import pruning
from tests.support import KERNEL, extension, hipext, keeping_time, python, run

FILES = {
    "csrc/k.cu": f'#include <cuda_runtime.h>\n#include "shared.h"\ncudaError_t status = cudaSuccess;\n{KERNEL}',
    "csrc/a.cpp": '#include "shared.h"\nextern "C" int answer() { return VALUE; }\n',
    "include/shared.h": "#define VALUE 1\n",
}
TABLE = extension(sources=["csrc/*.c*"], more='include-dirs = ["include"]\nflags = ["-lineinfo"]')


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
    project.configure(extension(sources=["csrc/a.cpp"], more='backends = ["cpu"]\ninclude-dirs = ["include"]'), FILES)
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
    hipext("clean", project.root)
    (project.root / "build/hipext/in-place.json").unlink()
    project.write({"include/shared.h": "#define VALUE 3\n"})
    assert "is out of date" in imported()[1]


def age(folder, hours):
    os.utime(folder / pruning.USED, (time.time() - hours * 3600,) * 2)


def test_the_least_used_go_first_and_only_hipexts_own(project, cpu, tmp_path):
    place, theirs = tmp_path / "extensions", tmp_path / "extensions/py311_cu130" / ("a" * 24)
    theirs.mkdir(parents=True)
    (theirs / "torchs.so").write_bytes(bytes(2**21))
    project.write({f"{index}.cpp": f"char data[1 << 20] = {{{index + 1}}};" for index in range(3)})
    code = f"""
        import hipext, os
        from tests.compile.test_the_loop import age, Path
        def load(index):
            return Path(hipext.load("ops", [f"{project.root}/{{index}}.cpp"], is_python_module=False))
        paths = [load(0), load(1)]
        for folder in Path({str(place)!r}).rglob(".used"):
            age(folder.parent, 2)
        load(0)
        os.environ["HIPEXT_CACHE_LIMIT"] = "3MB"
        paths.append(load(2))
        print([path.exists() for path in paths])
    """
    repository = Path(__file__).parents[2]
    variables = {"TORCH_EXTENSIONS_DIR": place, "XDG_CACHE_HOME": tmp_path / "cache"}
    assert python(code, repository, **variables) == "[True, False, True]"
    storage = next(
        row for row in json.loads(hipext("doctor", "--json", **variables).stdout)["checks"] if row["name"] == "storage"
    )
    assert re.match(r"\d+ MB of at most 10.0 GB", storage["detail"])

    [busy] = (path.parent for path in place.glob("hipext/ops/work-*/*/record.json"))
    with pruning.using(busy):
        report = json.loads(hipext("clean", "--json", **variables).stdout)
    assert report["in_use"] == [str(busy)] and report["freed"] > 2**21
    assert [path.name for path in place.rglob("*.so") if busy not in path.parents] == ["torchs.so"]
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


@pytest.mark.parametrize("limit", ["1MB", "1GB"])
def test_old_build_folders_are_held_to_the_limit(project, cpu, limit):
    project.configure(extension(sources=["a.cpp"], more='backends = ["cpu"]'), {"a.cpp": "char data[1 << 20] = {1};"})
    project.build(CXXFLAGS="-DOLD")
    [old] = project.root.glob("build/hipext/cpu-*")
    age(old, 1)
    project.build("--cache-limit", limit)
    assert old.exists() == (limit == "1GB")
