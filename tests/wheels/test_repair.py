"""`hipext repair`, alone and in the manual's recipe for cibuildwheel."""

import re
import sys
from fnmatch import fnmatch

import pytest

from hipext._binary.summary import read_binary
from hipext._wheels.repair import PROVIDED_BY_TORCH
from tests.rig import rocm_torch
from tests.support import REPOSITORY, Wheel, run

WHICH = "import twins; print(twins._hipext.backend, twins.answer())"


def is_excluded(library):
    return any(fnmatch(library, pattern) for pattern in PROVIDED_BY_TORCH)


def test_it_excludes_what_torch_brings_and_nothing_that_only_starts_alike():
    system = re.compile(r"ld-|lib(c|m|dl|rt|pthread|util|gcc_s|stdc\+\+)\.so")
    needed = read_binary(rocm_torch.TORCH / "lib/libtorch_global_deps.so").libraries
    assert "libcudart.so" in " ".join(needed)
    assert [name for name in needed if not is_excluded(name) and not system.match(name)] == []
    assert not any(map(is_excluded, ["libcurl.so.4", "librocksdb.so.9", "libnvjpeg.so.13", "libtorchaudio.so"]))


def test_the_recipe_for_cibuildwheel(project, release, cuda, tmp_path):
    """cibuildwheel reads the options. The build and repair commands that it would run in its container run here."""
    options_module = pytest.importorskip("cibuildwheel.options", reason="cibuildwheel needs Python 3.11")
    from cibuildwheel.frontend import get_build_frontend_extra_flags
    from cibuildwheel.util.helpers import prepare_command

    recipe = re.search(r"```toml\n(\[tool\.cibuildwheel.*?)```", (REPOSITORY / "docs/releasing.md").read_text(), re.S)
    urls = f'[tool.hipext]\nprebuilt.urls = ["{release.wheel.path.parent}"]'
    project.fixture("twins").edit("pyproject.toml", "[tool.hipext]", urls)
    project.edit("pyproject.toml", "[tool.uv]", f"{recipe[1]}\n[tool.uv]")
    arguments = options_module.CommandLineArguments.defaults()
    arguments.package_dir = project.root
    options = options_module.Options("linux", arguments, {}).build_options("cp312-manylinux_x86_64")
    flags = get_build_frontend_extra_flags(options.build_frontend, 0, options.config_settings)

    def build(**variables):
        command = [sys.executable, "-m", "build", project.root, "--wheel", f"--outdir={tmp_path}/built", *flags]
        result = run(*command, CIBUILDWHEEL="1", **variables)
        return "using the prebuilt" in result.stdout + result.stderr

    assert build(HIPEXT_PREBUILT="auto")
    assert not build()
    [wheel] = tmp_path.glob("built/*.whl")
    run("sh", "-c", prepare_command(options.repair_command, wheel=wheel, dest_dir=tmp_path / "repaired"))
    [repaired] = map(Wheel, tmp_path.glob("repaired/twins-1.0+cu130.torch2.14-*-manylinux_2_28_x86_64.whl"))
    assert not any(".libs" in name for name in repaired.names())
    assert repaired.python(WHICH + "; print(twins._hipext.built['_C'])") == "cuda 42\n['8.0', '9.0']"
