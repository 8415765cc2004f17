"""An application's install script under `hipext run`, and `hipext enable`."""

import re
import shutil
import sys
import venv

import pytest

from tests.owner.owners import binary, differences, only_pip, only_uv
from tests.owner.test_applications import names_in
from tests.support import run

_TORCH = "from importlib.metadata import version; print(version('torch'), version('torchvision'))"


@pytest.fixture
def script(light):
    """Runs lines of shell in which `$pip` is the owner's installer, with the owner's index."""
    light.has("torchvision", "0.29.1+owners")
    light.publish("torch", "2.4.1")
    light.publish("torchvision", "0.19.1", requires=["torch==2.4.1"])

    def call(text, *options, **more):
        pip = 'pip() { "$PYTHON" -m pip "$@"; }' if light.installer == "pip" else 'pip() { uv pip "$@"; }'
        start = f'set -e; {pip}; get() {{ pip install --no-index --find-links links "$@"; }}'
        variables = {"PYTHON": light.python, "VIRTUAL_ENV": light.folder}
        return light.hipext("run", *options, "--", "sh", "-c", f"{start}\n{text}", **variables, **more)

    return call


def test_a_script_neither_replaces_nor_removes_torch(light, script):
    light.has("old", "1.0")
    light.publish("pinned", "1.0", requires=["torch==2.4.1"])
    light.publish("paired", "1.0", requires=["torch==2.14.1"])
    light.publish("paired", "2.0", requires=["torch==2.15.0"])
    yes = "--yes" if light.installer == "pip" else ""
    result = script(f"""
        pip uninstall {yes} torch torchvision old
        get --force-reinstall torch==2.4.1 torchvision==0.19.1
        get pinned
        get paired
    """)
    assert light.ask(_TORCH) == f"{light.torch_version} 0.29.1+owners"
    assert names_in(light) == {"torchvision", "pinned", "paired"}
    assert "passed over: torch==2.4.1; torchvision==0.19.1" in result.stdout
    assert "Installed paired==1.0" in result.stdout


def test_its_wheels_are_judged_and_the_users_options_hold(light, script):
    light.publish_native(binary("libc10_cuda.so"))
    light.publish("app", "1.0", requires=["theirs"])
    assert "theirs 1.0 does not fit: it is for CUDA" in script("get app", fails=True).stderr
    script("get app", "--skip", "theirs")
    assert names_in(light) == {"torchvision", "app"}


def test_another_folder_or_environment_gets_what_it_asks_for(light, script, tmp_path):
    venv.create(tmp_path / "other", symlinks=True)
    other = "--python other/bin/python"
    elsewhere = f"pip {other} install --no-index -f links" if light.installer == "pip" else f"get {other}"
    script(f"get --target aside torch==2.4.1; {elsewhere} torch==2.4.1")
    assert (tmp_path / "aside/torch.py").exists()
    assert list(tmp_path.glob("other/lib/*/site-packages/torch.py"))
    assert light.ask(_TORCH).startswith(light.torch_version)


def test_a_folder_named_torch_a_pipe_and_an_option_before_the_verb(light, script, tmp_path):
    light.source("bindings").rename(tmp_path / "torch")
    light.publish("piped", "1.0")
    script("""
        pip --cache-dir cache install --no-index -f links ./torch torch==2.4.1
        echo piped | get -r /dev/stdin --target aside
        echo piped | get -r /dev/stdin
    """)
    assert names_in(light) == {"torchvision", "bindings", "piped"}
    assert (tmp_path / "aside/piped.py").exists()
    assert light.ask(_TORCH).startswith(light.torch_version)


@only_uv
def test_a_missing_companion_is_the_release_for_this_torch_and_a_script_goes_on(light, script):
    for version in ("2.4.1", "2.11.0"):
        light.publish("torchaudio", version)
    light.publish_native(binary("libc10_cuda.so"))
    said = script("get theirs; get torch==2.4.1 torchaudio==2.4.1", "--keep-going").stdout
    assert "theirs 1.0 is refused" in said
    assert "Installed torchaudio==2.11.0\nThese pins were passed over: torch==2.4.1; torchaudio==2.4.1" in said


@only_pip
def test_a_package_without_a_record_can_be_installed_over(light, script):
    (light.site / "blinker-1.4.egg-info").write_text("Metadata-Version: 1.1\nName: blinker\nVersion: 1.4\n")
    light.publish("blinker", "1.9")
    light.publish("torch", light.torch_version)
    script("get --ignore-installed blinker; if get --ignore-installed torch; then exit 1; fi")
    assert light.ask("import blinker; print(blinker.version)") == "1.9"
    assert not (light.site / "torch.py").exists()


def test_torch_stays_where_the_installer_runs_by_itself(light, script):
    by_itself = {"pip": "export PYTHONPATH=$PWD; get", "uv": f"{shutil.which('uv')} pip install --no-index -f links"}
    script(f"{by_itself[light.installer]} torch==2.4.1", fails=True)
    if light.installer == "uv":
        assert "would remove your torch" in script("echo app >r.txt; uv pip sync r.txt", fails=True).stderr
    assert light.ask(_TORCH).startswith(light.torch_version)


@only_uv
def test_a_scripts_pip_serves_an_environment_that_has_none(light, script):
    light.publish("pinned", "1.0", requires=["torch==2.4.1"])
    options = "--no-cache-dir --retries 5 --progress-bar=off --no-index --find-links links"
    script(f"unset VIRTUAL_ENV; command pip3 install {options} pinned")
    assert names_in(light) == {"torchvision", "pinned"}
    assert "pip " in script("command pip uninstall -y pinned torchvision; command pip --version").stdout
    assert names_in(light) == {"torchvision"}


@only_uv
def test_a_uv_project_does_not_replace_torch(light, script):
    table = '[project]\nname = "app"\nversion = "1.0"\nrequires-python = ">=3.10"\ndependencies = [{}]\n'
    table += '[tool.uv]\nno-index = true\nfind-links = ["links"]\n'
    project, variables = (
        light.folder.parent / "pyproject.toml",
        {"UV_PROJECT_ENVIRONMENT": light.folder, "UV_NO_CONFIG": "0"},
    )
    project.write_text(table.format('"torch==2.4.1"'))
    for command in ("sync -qq", "run python -c pass", "version --bump minor"):
        assert "would remove your torch" in script(f"uv {command}", fails=True, **variables).stderr
    assert script("uv run --no-sync python -c 'print(6 * 7)'", **variables).stdout == "42\n"
    project.with_name("own.py").write_text("# /// script\n# dependencies = []\n# ///\nprint(7)\n")
    assert script("uv run own.py; uv version --short", **variables).stdout == "7\n1.1\n"
    light.publish("plain", "1.0")
    project.write_text(table.format('"plain"'))
    assert "would remove your torch" in script("uv sync", fails=True, **variables).stderr
    assert script("uv run python -c 'import plain; print(plain.version)'", **variables).stdout == "1.0\n"
    assert "would remove your torch" in script("uv add torchvision", fails=True, **variables).stderr
    assert "would remove your torch" in script("uv remove torchvision", fails=True, **variables).stderr
    for command in ("add --group train torchvision", "add --optional gpu torchvision", "sync --active --script own.py"):
        project.write_text(table.format('"plain"'))
        assert "would remove your torch" in script(f"uv {command}", fails=True, **variables).stderr
    project.with_name("own.py").write_text('# /// script\n# dependencies = ["torch==2.4.1"]\n# ///\n')
    assert "would remove" in script("uv run --active --no-index -f links own.py", fails=True, **variables).stderr
    light.publish("other", "1.0")
    script("echo other | uv add --group more -r -", **variables)
    assert light.ask("import other; print(other.version)") == "1.0"
    light.has("triton", "3.5.0")
    light.publish("triton", "3.6.0")
    assert "what came with it" in script("uv add 'triton>=3.6'", fails=True, **variables).stderr
    project.write_text(table.format('"plain"'))
    (light.folder / "bin/uv").symlink_to(shutil.which("uv"))
    activated = ["run", "--", "bash", "-c", 'source "$UV_PROJECT_ENVIRONMENT/bin/activate"; uv sync']
    assert "would remove your torch" in light.hipext(*activated, fails=True, **variables).stderr
    # uv takes the environment for one of another Python, as after an upgrade of the system's.
    settings = light.folder / "pyvenv.cfg"
    settings.write_text(re.sub(r"(?m)^version = .*", "version = 3.9.0", settings.read_text()))
    assert "would remove your torch" in script("uv run python -c pass", fails=True, **variables).stderr
    assert light.ask(_TORCH).startswith(light.torch_version)


@only_uv
def test_the_options_after_uv_runs_program_are_not_uvs(light, script):
    table = light.source("app", needs=["helper"]) / "pyproject.toml"
    light.publish("helper", "1.0")
    table.write_text(f'{table.read_text()}[project]\nname = "app"\nversion = "1.0"\nrequires-python = ">=3.10"\n')
    command = (
        f"uv run --project {table.parent} --active --no-index -f links python -u -c 'import app; print(app.version)'"
    )
    assert script(command).stdout == "1.0\n"


@only_pip
def test_the_environment_need_not_have_hipext(light):
    (light.site / "hipext").unlink()
    light.publish("app", "1.0", requires=["torch==2.4.1"])
    words = ["-m", "pip", "install", "--no-index", "--find-links", light.links, "app"]
    assert "passed over" in run(sys.executable, "-m", "hipext", "run", "--", light.python, *words).stdout
    assert names_in(light) == {"app"}


_IS_UNDER_RUN = "import os, sys; print(bool(os.getenv('HIPEXT_RUN')), '_AfterImport' in str(sys.meta_path))"


@only_pip
def test_enable_and_disable(light):
    light.publish("app", "1.0", requires=["torch==2.4.1"])
    before, path = light.snapshot(), light.ask("import sys; print(sys.path)")
    for _ in range(2):
        light.hipext("enable")
    [file] = differences(light.snapshot(), before)
    assert file.suffix == ".pth"
    assert light.ask(_IS_UNDER_RUN) == "True True"
    assert light.ask("import sys; print(sys.path)") == path
    assert "passed over" in light.own_installer("install", "--no-index", "--find-links", "links", "app")
    light.own_installer("uninstall", "--yes", "app")

    (light.site / "hipext").rename(light.site / "gone")
    result = run(light.python, "-c", _IS_UNDER_RUN, cwd=light.folder)
    assert (result.stdout, result.stderr) == ("False False\n", "")
    (light.site / "gone").rename(light.site / "hipext")
    light.hipext("disable")
    assert differences(light.snapshot(), before) == {}

    file.write_text("# Mine\n")
    assert "is not hipext's" in light.hipext("enable", fails=True).stderr
    light.hipext("disable")
    assert file.read_text() == "# Mine\n"


@pytest.mark.any_rocm
@only_uv
def test_an_enabled_python_builds_through_hipext(owner, package):
    owner.hipext("enable")
    said = run(owner.python, "setup.py", "build_ext", "--inplace", cwd=package.setup().root).stderr
    assert "hipext: theirs._C: gfx942" in said
