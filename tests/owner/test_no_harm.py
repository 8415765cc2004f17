"""`hipext install` touches only the packages that it replaces, and ends as the installer would."""

import json
import shutil
import signal
import subprocess

import pytest

from tests.owner.owners import binary, commit_all, differences, dist_info, only_pip, only_uv, snapshot
from tests.support import UNSHARE, Project, need_mounts, run, wait_until

FAILS = "raise RuntimeError('not today')"
SETUP = "from setuptools import setup\nsetup(name='ops', version='1.0', packages=['ops'], include_package_data=True)\n"


def test_the_result_is_the_installers_own(light, tmp_path):
    scripts = {"tool.py": "", "tool-2.0.dist-info/entry_points.txt": "[console_scripts]\ntool = tool:main\n"}
    light.publish("tool", "2.0", scripts | {"tool-2.0.data/data/share/tool/notes": "a"}, requires=["dependency"])
    light.publish("dependency", "1.0")
    light.has("tool", "1.0", {"tool.py": "old", "tool_data/gone.py": "", "../../../bin/old-tool": ""})
    commit_all(repository := light.source("cloned"))
    run("git", "tag", "v1", cwd=repository)
    words = ["tool>1", light.source("folder"), "-e", light.source("edited"), f"git+{repository.as_uri()}@v1"]
    words.append(light.publish("by_path", "1.0"))
    shutil.copytree(light.folder, tmp_path / "start", symlinks=True)
    light.own_installer("install", "--no-index", "--find-links", "links", "--no-build-isolation", *words)

    def state():
        # uv notes how and when it got each package.
        files = {path: one for path, one in light.snapshot().items() if not path.name.startswith("uv_")}
        for path in (path for path in files if path.name == "RECORD" and not path.parent.is_symlink()):
            files[path] = sorted(line for line in path.read_text().splitlines() if "/uv_" not in line)
        return files | {"freeze": light.own_installer("freeze")}

    expected = state()
    shutil.rmtree(light.folder)
    (tmp_path / "start").rename(light.folder)
    light.install(*words)
    assert differences(state(), expected) == {}


def test_a_project_on_pythonpath_keeps_its_files(light, package):
    failing = SETUP + "import sys\nif 'bdist_wheel' in sys.argv: " + FAILS
    files = {"setup.py": failing, "README.md": "a", "MANIFEST.in": "include *.cu", "k.cu": "", "ops/__init__.py": ""}
    before = snapshot(package.write(files).root)
    assert light.refuses(package.root, PYTHONPATH=package.root).endswith("The environment is as it was.\n")
    assert snapshot(package.root).items() >= before.items()
    light.install(package.write({"setup.py": SETUP}).root, PYTHONPATH=package.root)
    assert all((package.root / name).exists() for name in files)


def test_a_file_of_two_packages_outlives_a_failure_and_an_upgrade(light):
    light.has("opencv", "1.0", {"cv2/__init__.py": "full = True"})
    light.publish("headless", "1.0", {"cv2/__init__.py": "full = False"})
    assert "not today" in light.refuses(light.source("app", requires=["headless"], on_build=FAILS))
    light.install("headless")
    light.install(light.publish("headless", "2.0"))
    assert (light.site / "cv2/__init__.py").exists()


@pytest.mark.parametrize("name", ["triton_rocm", "pytorch_triton_rocm"])
def test_rocms_triton_counts_as_triton(light, name):
    light.has("torch", light.torch_version, {}, requires=[f"{name}==3.6.0"])
    light.has(name, "3.6.0", {"triton/__init__.py": "vendor = 'amd'"})
    for version in ("3.1.0", "3.6.0", "3.9.0"):
        light.publish("triton", version, {"triton/__init__.py": "vendor = 'nvidia'"})
    light.publish("mamba", "1.0", requires=["triton>=3", "torch"])
    assert light.install("--upgrade", "mamba", "triton").stdout == "Installed mamba==1.0\n"
    assert "hipext never replaces your triton" in light.refuses("triton==3.1.0")
    light.publish("nightly", "1.0", {"triton/__init__.py": "vendor = 'nvidia'"})
    assert "nightly would overwrite" in light.refuses("nightly")
    assert light.ask("import triton; print(triton.vendor)") == "amd"


def test_torch_and_its_runtime_are_never_replaced(light):
    light.has("torch", light.torch_version, {}, requires=["cuda-toolkit[cublas]"])
    light.has("cuda_toolkit", "13.0", {}, requires=["nvidia-cublas; extra == 'cublas'"])
    light.has("nvidia_cublas", "13.0")
    light.publish("nvidia_cublas", "13.1")
    light.publish("torch", "1.13")
    light.publish("dated", "1.0", requires=["torch<2"])
    refusal = light.refuses("dated")
    assert "torch<2" in refusal
    assert "hipext never replaces your torch" in refusal
    assert "never replaces your nvidia-cublas" in light.refuses("nvidia-cublas>13.0")
    light.install("--no-deps", "dated")
    light.publish("current", "1.0", requires=["torch", "nvidia-cublas"])
    light.install("current")
    assert light.install("--force-reinstall", "--upgrade", "current").stdout == "Installed current==1.0\n"


def test_an_old_pin_does_not_take_a_library_from_hipext(light):
    light.has("hipext", "0.2.0", {}, requires=["needed>=2", "other>=1"])
    for name in ("needed", "other"):
        light.has(name, "2.0")
        light.publish(name, "1.0")
    light.publish("app", "1.0", requires=["needed<2"])
    said = light.install("app", "needed==1.0", "other==1.0").stderr
    assert "needed stays at 2.0, since hipext needs needed>=2" in said
    assert light.ask("import app, needed, other; print(app.version, needed.version, other.version)") == "1.0 2.0 1.0"


def test_the_temporary_folder_of_a_killed_install_goes_with_the_next(light, tmp_path):
    (place := tmp_path / "tmp").mkdir()
    (place / ".mine").mkdir()
    killer = light.source("killer", on_build="os.kill(int(open('../../pid').read()), 9)")
    start = f'echo $$ >pid; exec "$0" -m hipext install --no-index "{killer}"'
    run("sh", "-c", start, light.python, cwd=tmp_path, TMPDIR=place, fails=True)
    assert list(place.glob(".hipext-*"))
    light.install(light.publish("plain", "1.0"), TMPDIR=place)
    assert [path.name for path in place.glob(".*")] == [".mine"]


def test_what_the_user_adds_during_a_build_stays(light):
    theirs = [light.folder / "bin/mine", light.site / "mine.pth"]
    adds = f"[open(path, 'w').close() for path in {list(map(str, theirs))}]; {FAILS}"
    light.install(light.source("app", on_build=adds), fails=True)
    assert all(path.exists() for path in theirs)


@only_uv
def test_a_file_that_no_package_lists_is_kept_when_a_wheel_has_it_too(light):
    (light.site / "plain.py").write_text("mine")
    assert "Yours is now plain.py.before-hipext" in light.install(light.publish("plain", "1.0")).stderr
    assert (light.site / "plain.py.before-hipext").read_text() == "mine"
    assert light.ask("import plain; print(plain.version)") == "1.0"


@only_uv
def test_nothing_outside_the_environment_is_removed_or_written(light, tmp_path):
    light.has("linked", "1.0", {"linked/__init__.py": "mine", "../../../../outside.txt": "mine"})
    (light.site / "linked").rename(tmp_path / "checkout")
    (light.site / "linked").symlink_to(tmp_path / "checkout")
    assert "a link leads that out" in light.refuses(light.publish("linked", "2.0", {"linked/__init__.py": ""}))
    light.install(light.publish("linked", "3.0", {"elsewhere.py": ""}))
    assert (tmp_path / "checkout/__init__.py").read_text() == (tmp_path / "outside.txt").read_text() == "mine"


def test_older_kinds_of_install_are_replaced_by_their_own_lists(light, tmp_path):
    info = "Metadata-Version: 1.1\nName: %s\nVersion: 0.1\n"
    developed = Project(tmp_path / "developed").write(
        {"ops.egg-info/PKG-INFO": info % "ops", "ops.egg-info/SOURCES.txt": "ops.py\n", "ops.py": "version = 'old'"}
    )
    Project(light.site).write(
        {
            "ops.egg-link": f"{developed.root}\n.",
            "easy-install.pth": f"{developed.root}\n/another/project\n",
            "listed-0.1.egg-info/PKG-INFO": info % "listed",
            "listed-0.1.egg-info/installed-files.txt": "../listed_old.py\nPKG-INFO\n",
            "listed_old.py": "",
            "unlisted-0.1.egg-info": info % "unlisted",
        }
    )
    before = snapshot(developed.root)
    light.install(light.publish("ops", "1.0"), light.publish("listed", "1.0"))
    assert snapshot(developed.root) == before
    assert (light.site / "easy-install.pth").read_text() == "/another/project\n"
    left = {path.name for pattern in ("ops*", "listed*") for path in light.site.glob(pattern)}
    assert left == {"ops.py", "ops-1.0.dist-info", "listed.py", "listed-1.0.dist-info"}
    assert "has no list of its files" in light.refuses(light.publish("unlisted", "1.0"))


def test_a_damaged_package_that_has_no_part_in_it_is_passed_over(light):
    Project(light.site).write({"broken-1.0.dist-info/RECORD": "broken.py,,\n"})
    assert light.install(light.publish("plain", "1.0")).stdout.startswith("Installed plain")


def test_a_refused_editable_keeps_the_binary_that_another_builder_overwrote(light):
    copies = "shutil.copy('new.bin', 'files/theirs/_C.so')"
    project = light.source("theirs", files={"theirs/__init__.py": "from . import _C"}, on_build=copies)
    (project / "new.bin").write_bytes(binary())
    light.install("-e", project)
    (project / "new.bin").write_bytes(binary("libc10_cuda.so"))
    assert "it is for CUDA" in light.refuses("-e", project)
    assert (project / "files/theirs/_C.so").read_bytes() == binary()
    (project / "new.bin").write_bytes(newer := binary(more="int newer;"))
    light.install("-e", project)
    assert (project / "files/theirs/_C.so").read_bytes() == newer


@only_pip
def test_the_clone_of_an_editable_url_keeps_its_edits(light):
    commit_all(repository := light.source("cloned", on_build="assert 'FAIL' not in os.environ"))
    words = ["-e", f"git+{repository.as_uri()}#egg=cloned"]
    light.refuses(*words, FAIL=1)
    light.install(*words)
    (light.folder / "src/cloned/files/cloned.py").write_text("version = 'mine'")
    light.install(*words)
    commit_all(Project(repository).write({"newer": ""}).root)
    assert "holds another commit" in light.refuses(*words)
    assert light.ask("import cloned; print(cloned.version)") == "mine"


@only_uv
def test_a_read_only_environment_is_refused_before_the_build(light, tmp_path):
    need_mounts(tmp_path)
    script = 'mount --bind -o ro "$1" "$1" && "$1/bin/python" -m hipext install --no-index "$2"'
    project = light.source("app", on_build=FAILS)
    said = run(*UNSHARE, "sh", "-c", script, "sh", light.folder, project, fails=True).stderr
    assert f"you cannot write to {light.site}" in said


@only_pip
def test_it_can_be_stopped_during_a_build(light, tmp_path):
    started = tmp_path / "started"
    project = light.source("slow", on_start=f"import time\nopen({str(started)!r}, 'w').close()\ntime.sleep(600)")
    before = light.snapshot()
    with subprocess.Popen([light.python, "-m", "hipext", "install", project]) as process:
        wait_until(started.exists)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert light.snapshot() == before


@only_uv
def test_installs_take_turns_and_a_build_may_start_one(light, tmp_path):
    started, go_on = tmp_path / "started", tmp_path / "go on"
    command = [str(light.python), "-m", "hipext", "install", "--json", "--no-index"]
    script = f"""\
        import subprocess, time
        subprocess.run({[*command, str(light.publish("nested", "1.0"))]!r}, check=True, timeout=100)
        open({str(started)!r}, "w").close()
        while not os.path.exists({str(go_on)!r}):
            time.sleep(0.05)
        {FAILS}
    """
    with subprocess.Popen([*command, light.source("app", on_start=script)], stdout=subprocess.PIPE) as failing:
        wait_until(started.exists)
        with subprocess.Popen([*command, light.publish("good", "1.0")], stderr=subprocess.PIPE, text=True) as good:
            first_line = good.stderr.readline()
            go_on.touch()
            good.communicate()
        error = json.loads(failing.communicate()[0])["error"]
    assert "waiting for another install" in first_line
    assert error.endswith("Something else has added or removed nested-1.0 meanwhile.")
    assert (failing.returncode, good.returncode) == (1, 0)
    assert light.ask("import good; print(good.version)") == "1.0"


def test_a_wheel_may_hold_other_metadata_than_its_own(light):
    light.has("plain", "0.9")
    light.publish("six", "2.0")
    for version in ("1.0", "2.0"):
        files = {
            f"inner/site-packages/six-1.0.dist-info/{name}": text for name, text in dist_info("six", "1.0").items()
        }
        files |= {"inner/site-packages/six-1.0.dist-info/INSTALLER": "pip", "plain.py": f"version = {version!r}"}
        files["plain.egg-info/PKG-INFO"] = dist_info("plain", version)["METADATA"]
        light.install(light.publish("plain", version, files, requires=["six"]))
        assert light.ask("import plain, six; print(plain.version, six.version)") == f"{version} 2.0"
