"""The user's options hold for a package, its source and its build requirements, wherever they are given."""

import hashlib
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from tests.owner.owners import binary, only_pip, only_uv, serve_index, snapshot
from tests.rig import wheels
from tests.support import Project, hipext, need
from tests.wheels.servers import closed_port, serving

ONLINE = {"PIP_NO_INDEX": "0", "UV_OFFLINE": "0"}
IS_FROM_SOURCE = "import theirs; print(theirs.is_from_source)"
HAS_HELPER = "import helper; files['seen.py'] = f'helper = {helper.version!r}'"
SEEN = "import seen; print(seen.helper)"


@pytest.fixture
def public(light, monkeypatch):
    """The default index. A stranger has put the names that the tests use on it."""
    strangers = [
        light.publish_source(light.source(name, on_start="raise SystemExit('a stranger')"))
        for name in ("theirs", "helper")
    ]
    with serving() as server:
        index = serve_index(server, strangers)
        for file in strangers:
            file.unlink()
        config = Project(light.folder.parent).write({"uv.toml": "", "pip.conf": f"[global]\nindex-url = {index}\n"})
        for name, value in {**ONLINE, "PIP_CONFIG_FILE": config.root / "pip.conf", "UV_INDEX_URL": index}.items():
            monkeypatch.setenv(name, str(value))
        yield server


@pytest.fixture
def private():
    with serving() as server:
        yield server


def hashed(requirement, *files):
    return " \\\n    ".join(
        [requirement, *(f"--hash=sha256:{hashlib.sha256(one.read_bytes()).hexdigest()}" for one in files)]
    )


def all_that_was_kept():
    files = (path for path in Path(os.environ["XDG_CACHE_HOME"], "hipext").rglob("*") if path.is_file())
    return b"".join(os.fsencode(path) + path.read_bytes() for path in files if path.stat().st_size < 2**20)


def test_a_private_hashed_wheel_that_does_not_fit(light, public, private, tmp_path, monkeypatch):
    if light.installer == "uv":  # Any setting of the default index would outrank the file, as it does without hipext.
        monkeypatch.delenv("UV_INDEX_URL")
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{closed_port()}")
    wheel, ran = light.publish_native(binary("libc10_cuda.so")), tmp_path / "ran"
    source = light.publish_source(light.source("theirs", on_start=f"open({str(ran)!r}, 'w')"))
    index = serve_index(private, [wheel], "me:s3cret")
    (tmp_path / "r.txt").write_text(f"--index-url {index}\n{hashed('theirs==1.0', wheel)}\n")
    assert "No index has its source" in light.refuses("-r", "r.txt", offline=False)
    serve_index(private, [wheel, source], "me:s3cret")
    assert "only if you have listed its hash" in light.refuses("-r", "r.txt", "--no-cache", offline=False)
    assert not ran.exists()
    (tmp_path / "r.txt").write_text(f"--index-url {index}\n{hashed('theirs==1.0', wheel, source)}\n")
    light.hipext("install", "-r", "r.txt")
    assert light.ask(IS_FROM_SOURCE) == "True"
    assert public.seen == []
    assert b"s3cret" not in all_that_was_kept()


def test_a_wrong_hash_is_refused(light, tmp_path):
    light.publish("plain", "1.0")
    (tmp_path / "r.txt").write_text(hashed("plain==1.0", light.publish("other", "1.0")))
    assert "hash" in light.refuses("-r", "r.txt").lower()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.wide("utf-8-sig")
def test_a_files_index_options_reach_build_requirements(light, public, tmp_path, encoding):
    light.publish("helper", "2.0")
    project = light.source("app", needs=["helper"], on_build=HAS_HELPER)
    files = {
        "lists/r.txt": f"# All\r\n-r more/sources.txt\r\n{project}  # ours\r\nabsent; os_name == 'nt'\r\n",
        "lists/more/sources.txt": "--no-index\r\n-f ../../links\r\n",
    }
    Project(tmp_path).write({name: text.encode(encoding) for name, text in files.items()})
    light.hipext("install", "-r", "lists/r.txt")
    assert light.ask(SEEN) == "2.0"
    assert public.seen == []


def test_under_run_the_installers_own_options_reach_build_requirements(light, public):
    light.publish("helper", "2.0")
    project = light.source("app", needs=["helper"], on_build=HAS_HELPER)
    command = [light.python, "-m", "pip"] if light.installer == "pip" else ["uv", "pip"]
    light.hipext("run", "--", *command, "install", "--no-index", "-f", "links", project, VIRTUAL_ENV=light.folder)
    assert light.ask(SEEN) == "2.0"
    assert public.seen == []


@pytest.mark.parametrize("where", ["option", "variable"])
def test_a_build_constraint_holds_even_against_what_is_installed(light, tmp_path, where):
    light.has("helper", "2.0")
    light.publish("helper", "1.0")
    (tmp_path / "c.txt").write_text("helper<2\n")
    words = ["--build-constraint", "c.txt"] if where == "option" else []
    variables = {} if words else {f"{light.installer.upper()}_BUILD_CONSTRAINT": "c.txt"}
    light.install(light.source("app", needs=["helper"], on_build=HAS_HELPER), *words, **variables)
    assert light.ask(f"{SEEN}; import helper; print(helper.version)") == "1.0\n2.0"


def test_settings_and_constraints_hold_for_a_source_that_replaces_a_wheel(light, tmp_path):
    for version in ("1.0", "2.0"):
        light.publish_native(binary("libc10_cuda.so"), version=version)
        light.publish_source(light.source("theirs", version, on_build="files['told.py'] = f'of = {config_settings}'"))
    (tmp_path / "c.txt").write_text("theirs<2\n")
    assert "No index has its source" in light.refuses("theirs", "--only-binary", ":all:")
    light.install("-C", "speed=high", "-c", "c.txt", "theirs")
    assert light.ask("import theirs, told; print(theirs.version, told.of)") == "1.0 {'speed': 'high'}"


@only_pip
def test_a_source_goes_to_the_users_folder_of_a_managed_python(light, tmp_path):
    """A copy of the interpreter stands for the system's, with the owner's packages on its path."""
    system, library = tmp_path / "system", Path(os.__file__).parent
    (stdlib := system / "lib" / library.name).mkdir(parents=True)
    for entry in library.iterdir():
        if entry.name not in ("site-packages", "EXTERNALLY-MANAGED", "sitecustomize.py"):
            (stdlib / entry.name).symlink_to(entry)
    (stdlib / "EXTERNALLY-MANAGED").write_text("[externally-managed]\n")
    (system / "bin").mkdir()
    light.python = Path(shutil.copy(sys.executable, system / "bin/python"))
    light.publish_native(binary("libc10_cuda.so"))
    light.publish_source(light.source("theirs"))
    variables, before = {"PYTHONPATH": light.site, "PYTHONUSERBASE": tmp_path / "user"}, snapshot(system)
    assert "externally" in light.refuses("--user", "theirs", **variables)
    light.install("--user", "--break-system-packages", "theirs", **variables)
    assert light.ask("import theirs; print(theirs.__file__)", **variables).startswith(str(tmp_path / "user"))
    assert snapshot(system) == before


def test_a_password_in_a_url_is_used_and_never_shown(light, private):
    wheel = light.publish("helper", "3.0")
    url = serve_index(private, [wheel], "me:s3cret").replace("simple", f"files/{wheel.name}")
    wheel.unlink()
    project = light.source("app", needs=[f"helper @ {url}"], requires=[f"helper @ {url}"], on_build=HAS_HELPER)
    wrong = light.source("other", needs=[f"helper @ {url.replace('s3cret', 's3cret2')}"])
    results = [light.install("--json", wrong, fails=True, **ONLINE), light.install(project, **ONLINE)]
    assert light.ask(f"{SEEN}; import helper") == "3.0"
    assert not any("s3cret" in result.stdout + result.stderr for result in results)
    assert b"s3cret" not in all_that_was_kept()


@only_uv
def test_a_name_that_a_project_binds_to_an_index_comes_from_there(light, public, private):
    index = serve_index(private, [light.publish("helper", "1.0")])
    project = light.source("app", requires=["helper"])
    with (project / "pyproject.toml").open("a") as table:
        table.write(
            '[project]\nname = "app"\nversion = "1.0"\ndependencies = ["helper"]\n'
            f'[tool.uv.sources]\nhelper = {{index = "own"}}\n[[tool.uv.index]]\nname = "own"\nurl = "{index}"\n'
            "explicit = true\n"
        )
    light.hipext("install", project)
    assert light.ask("import helper; print(helper.version)") == "1.0"
    assert public.seen == []


def test_a_setting_that_leads_out_of_the_environment_is_refused(light, tmp_path):
    (tmp_path / "uv.toml").write_text('[pip]\ntarget = "elsewhere"\n')
    variables = {"PIP_TARGET": "elsewhere", "UV_CONFIG_FILE": tmp_path / "uv.toml"}
    assert "its own environment" in light.refuses(light.publish("plain", "1.0"), **variables)
    assert not (tmp_path / "elsewhere").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "name a package"),
        (["--target=x", "a"], "its own environment"),
        (["--targ", "x", "a"], "its own environment"),
        (["-Utx", "a"], "its own environment"),
        (["-r", "absent.txt"], "absent.txt cannot be read"),
        (["a", "-r"], "-r requires argument"),
    ],
)
def test_arguments_that_are_refused(words, message):
    assert message in hipext("install", *words, fails=True).stderr


@only_uv
@pytest.mark.parametrize("mark", "/?#")
def test_a_password_that_would_be_taken_for_a_port_is_not_shown(light, mark):
    message = light.refuses("--index-url", f"http://me:SECRET{mark}1@127.0.0.1:1/simple", "absent", offline=False)
    assert "%23" in message and "SECRET" not in message


@only_pip
def test_a_module_of_the_current_folder_is_not_taken_for_pythons(light):
    (light.folder.parent / "optparse.py").write_text("raise SystemExit('of the application')")
    assert "Installed plain" in light.install("--skip", "other", light.publish("plain", "1.0")).stdout


def test_gits_own_reason_is_shown(light, tmp_path):
    assert "does not appear to be a git repository" in light.refuses(f"git+file://{tmp_path}/absent.git")


def test_it_says_when_another_environment_is_active(light, tmp_path):
    light.publish("plain", "1.0")
    assert "notice" not in light.install("plain", VIRTUAL_ENV=light.folder).stderr
    assert f"and the active environment is {tmp_path}." in light.install("plain", VIRTUAL_ENV=tmp_path).stderr


def test_what_is_named_by_its_place_is_installed_again(light, tmp_path):
    project = light.source("app")
    (tmp_path / "r.txt").write_text(f"file:{project.relative_to(tmp_path)}\n")
    for number in (1, 2):
        wheel = light.publish("plain", "1.0", {"plain.py": f"number = {number}"})
        (project / "files/app.py").write_text(f"number = {number}")
        light.install("--force-reinstall", f"./links/{wheel.name}")
        light.install("-r", "r.txt")
        assert light.ask("import plain, app; print(plain.number, app.number)") == f"{number} {number}"


def test_a_dry_run_changes_nothing(light):
    light.publish("plain", "1.0")
    before = light.snapshot()
    assert light.install("--dry-run", "plain").stdout == "Would install plain==1.0\n"
    assert light.snapshot() == before


@only_pip
def test_a_quiet_pip_keeps_its_settings(light, tmp_path):
    light.publish("plain", "1.0")
    light.publish("plain", "2.0")
    (tmp_path / "c.txt").write_text("plain<2\n")
    assert light.install("plain", PIP_QUIET=1, PIP_CONSTRAINT="c.txt").stdout == "Installed plain==1.0\n"


def test_the_very_version_is_installed_and_the_user_hears_what_the_installer_would_say(light):
    light.has("plain", "0.9")
    light.has("keeper", "1.0", requires=["plain<1"])
    light.publish("plain", "1.0")
    light.publish("plain", "1.0+cu121", requires=["torch==2.1.0"])
    said = light.install("--upgrade", "plain[absent]").stderr
    assert light.ask("import plain; print(plain.version)") == "1.0"
    assert "keeper 1.0 requires plain<1, and that is now 1.0." in said
    assert "absent" in said


@only_uv
def test_an_upgrade_holds_for_a_projects_dependencies(light, tmp_path):
    light.has("plain", "1.0")
    light.publish("plain", "2.0")
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "a"\nversion = "1"\ndependencies = ["plain", "torch"]')
    assert light.install("--upgrade", "-r", "pyproject.toml").stdout == "Installed plain==2.0\n"


@only_pip
def test_an_abbreviated_option_in_a_file_reaches_build_requirements(light, public, private, tmp_path):
    index = serve_index(private, [light.publish("tool", "1.0")])
    project = light.source("app", needs=["tool"], on_start="import tool")
    (tmp_path / "r.txt").write_text(f"--extra-index {index} stray\n{project}\n")
    assert light.hipext("install", "-r", "r.txt").stdout.startswith("Installed app")


@only_uv
def test_uvs_own_table_holds(light, private, tmp_path, monkeypatch):
    monkeypatch.delenv("UV_NO_CONFIG")
    files = [light.publish("helper", version) for version in ("1.0", "2.0", "3.0")]
    index = serve_index(private, files)
    times = zip(files, (2020, 2021, 2030), strict=True)
    links = [
        f'<a href="/files/{file.name}" data-upload-time="{year}-01-01T00:00:00Z">{file.name}</a>'
        for file, year in times
    ]
    private.routes["/simple/helper/"] = "".join(links).encode()
    table = f'index-url = "{index}"\nexclude-newer = "2024-01-01"\nbuild-constraint-dependencies = ["helper<2"]'
    (tmp_path / "pyproject.toml").write_text(f"[tool.uv]\n{table}\n")
    light.hipext("install", light.source("app", needs=["helper"], requires=["helper"], on_build=HAS_HELPER), **ONLINE)
    assert light.ask(f"{SEEN}; import helper; print(helper.version)") == "1.0\n2.0"


@only_pip
def test_an_older_pips_constraint_variable_holds_for_builds(light, tmp_path):
    for link in light.site.glob("pip*"):
        link.unlink()
    with zipfile.ZipFile(next(need(wheels.dependencies).glob(f"pip-{wheels.OLD_PIP}*.whl"))) as archive:
        archive.extractall(light.site)
    light.publish("helper", "1.0")
    light.publish("helper", "2.0")
    (tmp_path / "c.txt").write_text("helper<2\n")
    light.install(light.source("app", needs=["helper"], on_build=HAS_HELPER), PIP_CONSTRAINT=tmp_path / "c.txt")
    assert light.ask(SEEN) == "1.0"


@only_uv
def test_an_override_that_is_a_range(light, tmp_path):
    light.publish("plain", "1.0")
    light.publish("plain", "2.0", requires=["absent"])
    light.publish("app", "1.0", requires=["plain==0.5"])
    (tmp_path / "o.txt").write_text("plain>=1\n")
    assert light.install("--override", "o.txt", "app").stdout == "Installed app==1.0, plain==1.0\n"
