"""AMD's pip SDK, of which PyTorch's wheels bring only the core."""

import re
import shlex
import sys
import tarfile
import venv
from pathlib import Path

import pytest
from wheel.wheelfile import WheelFile

from hipext._machine.rocm_packages import header_cure
from hipext._machine.toolkit import Toolkit
from tests.rig import layouts
from tests.rig import rocm as rocm_rig
from tests.support import KERNEL, Project, extension, need, run

pytestmark = pytest.mark.slow


def metadata(name, version, *lines):
    text = "\n".join(["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *lines, ""])
    return {f"{name.replace('-', '_')}-{version}.dist-info/METADATA": text}


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A user's environment after `pip install torch`. PyTorch's index has `rocm` in a later version than its parts."""
    venv.create(tmp_path / "user")
    site, version = next(tmp_path.glob("user/lib/*/site-packages")), rocm_rig.version(rocm_rig.toolkit())
    for name in ("torch", "nvidia", "_rocm_sdk_core"):
        (site / name).symlink_to(need(layouts.pip_sdk) / name)
    needs = [f"Requires-Dist: rocm-sdk-core=={version}", "Provides-Extra: devel"]
    needs.append(f'Requires-Dist: rocm-sdk-devel=={version}; extra == "devel"')
    Project(site).write(metadata("rocm", f"{version}.post1", *needs) | metadata("rocm-sdk-core", version))
    monkeypatch.setenv("HIPEXT_TORCH", str(site))
    monkeypatch.setenv("HIPEXT_ARCHS", "gfx1100")
    return site


def publish_devel(index, core):
    """As TheRock packs it: an archive of links to the core's files, and of Thrust, which the core lacks."""
    source, tree = rocm_rig.toolkit(), index / "tree"
    for path in (path.relative_to(core) for path in core.rglob("*") if path.is_file()):
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        (tree / path).symlink_to(Path(*[".."] * len(path.parts), core.name, path))
    (tree / "llvm").symlink_to("lib/llvm")
    (tree / "amdgcn").symlink_to("lib/llvm/amdgcn")
    (tree / "lib/libamdhip64.so").symlink_to("libamdhip64.so.7")
    with tarfile.open(index / "_devel.tar", "w") as archive:
        archive.add(tree, "_rocm_sdk_devel")
        archive.add(source / "include/thrust", "_rocm_sdk_devel/include/thrust")
    name = f"rocm_sdk_devel-{rocm_rig.version(source)}"
    (index / "rocm-sdk-devel").mkdir()
    Project(index).write({"rocm-sdk-devel/index.html": f'<a href="../{name}-py3-none-any.whl">wheel</a>'})
    with WheelFile(index / f"{name}-py3-none-any.whl", "w") as wheel:
        wheel.write(index / "_devel.tar", "rocm_sdk_devel/_devel.tar")
        wheel.writestr(*metadata("rocm-sdk-devel", rocm_rig.version(source)).popitem())
        wheel.writestr(f"{name}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")


def test_the_cure_for_a_header_that_the_core_lacks(project, site, tmp_path, monkeypatch):
    project.configure(extension(), {"k.cu": f"#include <thrust/version.h>\n{KERNEL}"})
    command = shlex.split(re.search(r"Run `(pip install .*?)`, then `rocm-sdk init`", project.fail())[1])
    assert command[2:4] == ["--index-url", "https://repo.amd.com/rocm/whl-multi-arch/"]

    publish_devel(tmp_path / "index", (site / "_rocm_sdk_core").resolve())
    command[3] = (tmp_path / "index").as_uri()
    run(sys.executable, "-m", "pip", "--python", tmp_path / "user/bin/python", *command[1:], PIP_NO_INDEX=0)
    assert "is installed and not yet unpacked: run `rocm-sdk init`" in project.fail()

    run("tar", "-xf", site / "rocm_sdk_devel/_devel.tar", cwd=site)  # What that command does.
    assert f"in {site / '_rocm_sdk_devel'} (the pip SDK)" in project.build().log


def test_a_missing_header_of_the_projects_own_is_not_blamed_on_the_sdk(project, site):
    log = project.configure(extension(), {"k.cu": '#include "rocket.h"\n'}).fail()
    assert "'rocket.h' file not found" in log
    assert "rocm[devel]" not in log


def test_doctor_passes_on_the_core_and_says_what_it_lacks(site, cli):
    report = cli("doctor")
    checks = {check["name"]: check for check in report["checks"]}
    assert (report["status"], checks["trial"]["status"], checks["toolkit"]["status"]) == (0, "ok", "advice")
    assert "rocm[devel]" in checks["toolkit"]["detail"]


def test_a_library_is_linked_by_its_versioned_name(project, site):
    """A wheel holds no links, so there is no `libhipblas.so`."""
    Project(site).write({"_rocm_sdk_libraries/lib/blas.c": "int hipblasCreate(void* handle) { return 1; }"})
    soname = "libhipblas.so.3"
    run("cc", "-shared", f"-Wl,-soname,{soname}", "-o", soname, "blas.c", cwd=site / "_rocm_sdk_libraries/lib")
    source = f'{KERNEL}extern "C" int cublasCreate(void*);\nint start() {{ return cublasCreate(nullptr); }}\n'
    wheel = project.configure(extension(more='libraries = ["cublas"]'), {"k.cu": source}).build()
    needed = run("readelf", "--dynamic", *wheel.unpack().glob("demo/_C*.so")).stdout
    assert f"[{soname}]" in needed
    assert "[libamdhip64.so.7]" in needed


@pytest.mark.parametrize(
    ("version", "libraries", "index"),
    [
        ("7.14.0.post1", "", "repo.amd.com/rocm/whl-multi-arch"),
        ("7.13.0", "_gfx110X_all", "repo.amd.com/rocm/whl/gfx110X-all"),
        ("7.10.0a20251120", "_gfx1151", "rocm.nightlies.amd.com/v2/gfx1151"),
        ("7.15.0a20260630", "", "rocm.nightlies.amd.com/whl-multi-arch"),
        ("10.0.0rc2", "", "rocm.prereleases.amd.com/whl-multi-arch"),
        ("10.0.0", "", "stable.repo.amd.com/rocm/whl-next"),
        ("10.1.0a20260823", "", "nightly.repo.amd.com/rocm/whl-next"),
        ("10.1.0rc1", "", "rc.repo.amd.com/rocm/whl-next"),
    ],
)
def test_each_version_is_sent_to_the_index_that_amd_published_it_on(tmp_path, version, libraries, index):
    """The indexes are those of TheRock's RELEASES.md and of its two pages on legacy releases."""
    Project(tmp_path).write({**metadata("rocm", version), f"_rocm_sdk_libraries{libraries}/__init__.py": ""})
    unused = {"compiler": tmp_path, "identity": "", "origin": "", "accepted": frozenset()}
    core = Toolkit(root=tmp_path / "_rocm_sdk_core", version="7.0", include_dirs=(), library_dirs=(), **unused)
    assert f"--index-url https://{index}/ 'rocm[devel]=={version}'" in header_cure(core, "hipblas/hipblas.h")
