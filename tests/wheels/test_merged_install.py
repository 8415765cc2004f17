"""Real builds for each backend, merged, published and installed as users do."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.rig import cuda, rocm, rocm_torch
from tests.support import REPOSITORY, Wheel, extension, need, run
from tests.wheels.indexes import User, publish, serving_folder, write_torch_indexes

pytestmark = pytest.mark.slow


def build_for(backend, project, *words):
    if backend == "cuda":
        return project.build("--archs=8.0", *words, CUDA_HOME=need(cuda.toolkit))
    if backend == "rocm":
        return project.build(
            "--archs=gfx942", "--torch", need(rocm_torch.overlay), *words, ROCM_HOME=need(rocm.toolkit)
        )
    return project.build("--backend=cpu", *words)


@pytest.fixture
def site(tmp_path):
    with serving_folder(tmp_path / "site") as server:
        names = write_torch_indexes(server.folder / "whl", tmp_path / "torches")
        server.torch = {backend: f"{server.url}/whl/{name}" for backend, name in names.items()}
        yield server


@pytest.mark.wide
def test_the_example_from_an_ordinary_index(project, site, cli, tmp_path):
    project.copy_of(REPOSITORY / "example_pkg")
    built = [build_for(backend, project).path for backend in site.torch]
    repaired = cli("repair", *built, "--out", tmp_path / "repaired")["wheels"]
    report = cli("merge", *repaired, "--out", tmp_path / "dist")
    merged = Wheel(Path(report["wheel"]))
    assert merged.path.name.startswith("hipext_example-1.0.0-cp310-abi3-manylinux_2_")
    assert report["notices"] == []
    assert merged.read("swiglu/__init__.py") == (project.root / "src/swiglu/__init__.py").read_bytes()
    assert "PASSED" in run(sys.executable, "-m", "twine", "check", merged.path).stdout
    assert run(sys.executable, "-m", "check_wheel_contents", merged.path).stdout.endswith(": OK\n")

    publish(site.folder / "simple", merged.path, *site.folder.glob("whl/cu*/torch/*.whl"))
    for installer, backends in {"pip": ["cuda", "rocm", "cpu"], "uv": ["rocm", "cpu", "cuda"]}.items():
        user = User(tmp_path / installer, installer)
        if installer == "uv":  # pip starts with no torch, and gets the index's own.
            user.take_torch(site.torch["rocm"])
        user.install(f"{site.url}/simple", "hipext-example")
        assert "No module named 'hipext'" in user.python("-c", "import hipext", fails=True).stderr
        for backend in backends:
            if backend != backends[0]:
                user.take_torch(site.torch[backend])
            said = user.python("-m", "swiglu").stdout
            assert said.startswith(f"built for {backend}: ")
            assert ("skipped _fast" in said) == (backend != "cuda")
            assert "up's gradient matches the reference" in said


def test_libraries_beside_the_extension_and_those_that_auditwheel_bundles(project, site, cli, tmp_path):
    """The outside library starts as NVIDIA's do, and must be bundled all the same."""
    module = (REPOSITORY / "tests/projects/twins/csrc/answer.cpp").read_text().replace("kAnswer", "near() + far()")
    table = extension(
        sources=["k.cu", "module.cpp"],
        more=f"""
            backends = ["cuda", "rocm"]
            libraries = ["near", "curly"]
            library-dirs = ["demo/lib", "{tmp_path}/outside"]
            link-flags = ["-Wl,-rpath,$ORIGIN/lib"]
            [tool.setuptools.package-data]
            demo = ["lib/*.so"]
        """,
    )
    project.configure(table, {"module.cpp": module, "answer.h": 'extern "C" long near(), far();'})
    for library, text in {
        project.root / "demo/lib/libnear.so": "long near() { return 40; }",
        tmp_path / "outside/libcurly.so": "long far() { return 2; }",
    }.items():
        library.parent.mkdir()
        (tmp_path / "library.c").write_text(text)
        run("cc", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", tmp_path / "library.c", "-o", library)
    built = [build_for(backend, project, "--label-style=build-tag").path for backend in ("cuda", "rocm")]
    assert '"libcurly.so" could not be located' in cli("repair", built[0], "--out", tmp_path / "repaired")["error"]
    run("hipext", "repair", *built, "--out", tmp_path / "repaired", LD_LIBRARY_PATH=tmp_path / "outside")
    (tmp_path / "outside/libcurly.so").unlink()

    merged = Wheel(Path(cli("merge", *tmp_path.glob("repaired/*"), "--out", tmp_path / "dist")["wheel"]))
    assert re.fullmatch(r"demo-1\.0-cp\d+-cp\d+-manylinux\w+\.whl", merged.path.name)
    assert [re.sub(r"-\w+", "", name) for name in merged.names() if ".libs/" in name] == ["demo.libs/libcurly.so"]
    user = User(tmp_path / "user", "uv")
    user.install(site.url, merged.path)
    for backend in ("cuda", "rocm"):
        user.take_torch(site.torch[backend])
        said = user.python("-c", "import demo._C; print(demo._hipext.backend, demo._C.answer())").stdout
        assert said == f"{backend} 42\n"

    taken = project.build("--prebuilt=only", "--prebuilt-urls", merged.path.parent, "--archs=8.0")
    assert taken.python("import demo._C; print(demo._C.answer())") == "42"


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.wide("uv")
def test_the_cure_for_a_torch_that_it_has_no_build_for(project, site, release, wheelhouse, cli, tmp_path, installer):
    merged = Path(cli("merge", release.wheel.path, "--out", tmp_path)["wheel"])
    sdist = tmp_path / project.fixture("twins").hook("build_sdist", tmp_path).value
    publish(site.folder / "simple", merged, sdist, *wheelhouse.glob("*.whl"))
    user = User(tmp_path / "user", installer)
    user.take_torch(site.torch["cpu"])
    user.install(f"{site.url}/simple", "twins")

    said = user.python("-c", "import twins", fails=True).stderr
    cure = re.search(rf"  {installer}: .*pip install (.*)", said)[1]
    user.install(f"{site.url}/simple", *shlex.split(cure), PATH=f"{user.folder}/bin:/usr/bin:/bin")
    assert user.python("-c", "import twins; print(twins._hipext.backend, twins.answer())").stdout == "cpu 42\n"
