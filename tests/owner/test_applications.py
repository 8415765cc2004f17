"""A whole application's requirements: pins on torch, refused packages, and what a dry run says of them."""

import json
import shlex

import pytest

from hipext._owner.installer.companions import companion_cure
from hipext._owner.installer.packages import packages_in
from tests.owner.owners import binary, commit_all, differences, only_pip, only_uv
from tests.owner.test_verdicts import OPTIONAL
from tests.support import Project

FAILS = "raise RuntimeError('not today')"
PTX_FOR_HOPPER = '__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }\n'


def names_in(owner):
    return {path.name.partition("-")[0] for path in owner.site.glob("*.dist-info") if not path.is_symlink()} - {"torch"}


def requirements(owner, *lines):
    (owner.folder.parent / "requirements.txt").write_text("".join(f"{line}\n" for line in lines))
    return "-r", "requirements.txt"


def for_cuda(owner, name, **options):
    return owner.publish_native(binary("libc10_cuda.so"), name, **options)


def test_pins_on_torch_are_passed_over_and_listed(light):
    light.has("torchvision", "0.29.1+owners")
    for name in ("torch", "torchvision"):
        light.publish(name, "2.5.1")
    light.publish("old", "1.0", requires=["torch==2.4.0", "torchvision<0.20"])
    light.publish("fine", "1.0", requires=["torch>=2"])
    source = light.source("built", requires=["torch<2.3"])
    words = requirements(light, "torch==2.5.1", "torchvision==2.5.1", "old", "fine", source)
    for more in ([], ["--no-deps"]):
        assert "pass --ignore-torch-pins" in light.refuses(*words, *more)
    [pins] = [
        line for line in light.install(*words, "--ignore-torch-pins").stdout.splitlines() if "passed over" in line
    ]
    assert set(pins.partition(": ")[2].split("; ")) == {
        *("torch==2.5.1", "torchvision==2.5.1", "torch==2.4.0 of old", "torchvision<0.20 of old", "torch<2.3 of built")
    }
    assert names_in(light) == {"torchvision", "old", "fine", "built"}
    assert light.ask("import torchvision; print(torchvision.version)") == "0.29.1+owners"


@pytest.mark.wide("pip")
def test_a_missing_torchvision_is_the_release_for_this_torch(light):
    for version, torch in [("0.29.1", "2.14.1"), ("0.30.0", "2.15.0")]:
        light.publish("torchvision", version, requires=[f"torch=={torch}"])
    light.publish("app", "1.0", requires=["torchvision", "torch==2.5.1"])
    assert "torchvision==0.29.1" in light.install("app", "--ignore-torch-pins").stdout


def test_a_skipped_package_counts_as_met_however_it_is_named(light, tmp_path):
    light.publish("only_its_own", "1.0")
    light.publish("app", "1.0", requires=["Absent_One[x]==9", "absent-one<2", "far @ file:///nowhere/far.whl"])
    broken = light.source("broken", on_start=FAILS).rename(tmp_path / "broken")
    renamed = light.source("true_name", requires=["only-its-own"]).rename(tmp_path / "folder")
    words = requirements(light, "app", "absent.one==3", broken, renamed)
    assert "pass --skip NAME" in light.refuses("app", "absent-one", "--skip", "far")
    light.install(*words, "--skip", "absent_one==3,far", "--skip=broken", "--skip", "true-name")
    assert names_in(light) == {"app"}


@pytest.mark.wide("pip")
def test_every_refusal_is_named_at_once(light):
    for_cuda(light, "first")
    for_cuda(light, "second")
    light.publish("plain", "1.0")
    third = light.source("third", on_start=FAILS)
    never = light.source("never", files={"never.c": ""}, on_build="open('built', 'w')")
    refusal = light.refuses("plain", "first", "second", third, never)
    lines = [line for line in refusal.splitlines() if " is refused: " in line]
    assert [line.split()[0] for line in lines] == [str(third), "first", "second"]
    assert all("The obstacle is the package." in line for line in lines)
    assert "--keep-going" in refusal
    assert not (never / "built").exists()


def test_keep_going_installs_all_that_needs_no_refused_package(light):
    for_cuda(light, "wheel_one", requires=["orphan"])
    light.publish_source(light.source("no_metadata", on_start="raise SystemExit('no metadata')"))
    light.publish_source(light.source("no_build", on_build=FAILS))
    light.publish("middle", "1.0", requires=["wheel-one; extra == 'gpu'", "shared\nProvides-Extra: gpu"])
    light.publish("top", "1.0", requires=["middle[gpu]", "orphan"])
    light.publish("other", "1.0", requires=["no-metadata"])
    light.publish("good", "1.0", requires=["shared"])
    light.publish("shared", "1.0")
    light.publish("orphan", "1.0")
    light.publish_source(light.source("builds_on_it", needs=["no-build"]))
    words = ["top", "other", "good", "no-build", "builds-on-it", "--keep-going", "--json"]
    report = json.loads(light.install(*words, fails=True).stdout)
    assert names_in(light) == {"good", "shared"}
    reasons = {one["name"]: one["reason"] for one in report["refused"]}
    assert reasons.keys() == {"wheel-one", "no-metadata", "no-build", "middle", "top", "other", "builds-on-it"}
    assert reasons["top"] == "it needs wheel-one, which is refused."
    assert "not today" in reasons["no-build"]
    [cure] = [one["cure"] for one in report["refused"] if one["name"] == "top"]
    light.install("top", *cure.removesuffix(".").split()[-2:])
    assert names_in(light) == {"good", "shared", "top", "middle", "orphan"}


@pytest.mark.wide("pip")
def test_keep_going_takes_no_strangers_package_for_a_refused_folder(light, tmp_path):
    light.publish("ops", "1.0")
    light.publish("app", "1.0", requires=["ops"])
    light.publish("good", "1.0")
    folder = light.source("ops", on_start=FAILS).rename(tmp_path / "my-kernels")
    (folder / "setup.py").write_text("setup(name='ops')")
    said = light.install("app", "good", folder, "--keep-going", fails=True).stdout
    assert names_in(light) == {"good"}
    assert "app 1.0 is refused: it needs ops" in said.partition("What will not work:")[2]


@only_pip
def test_keep_going_stops_at_a_version_conflict(light):
    light.publish("base", "1.0")
    light.publish("base", "2.0")
    light.publish("good", "1.0")
    one = light.source("one", requires=["base==1.0"])
    assert "conflict" in light.refuses("good", one, "base==2.0", "--keep-going")


@pytest.mark.any_rocm
@pytest.mark.wide("pip")
def test_a_dry_run_gives_each_verdict_and_compiles_nothing(owner, package, tmp_path):
    owner.publish_native(binary(target="gfx942"), "fitting")
    for_cuda(owner, "partial", init=OPTIONAL)
    for_cuda(owner, "useless", init="raise ImportError")
    package.setup("options['name'] = 'hopper'", {"kernel.cu": PTX_FOR_HOPPER}).root.rename(tmp_path / "hopper")
    package.root.mkdir()
    before = package.setup().snapshot(), owner.snapshot()
    words = ["fitting", "partial", "useless", tmp_path / "hopper", package.root]
    lines = owner.install("--dry-run", *words, fails=True).stdout.splitlines()
    verdicts = {line.split()[0]: line for line in lines}
    assert "useless" not in lines[0] and "theirs" in lines[0]
    assert verdicts["fitting"] == "fitting 1.0 fits."
    assert verdicts["partial"].startswith("partial 1.0 runs without its GPU code.")
    assert verdicts["useless"].startswith("useless 1.0 is refused: it is for CUDA")
    assert verdicts["theirs"].endswith("will be built for gfx942.")
    assert "kernel.cu:1" in verdicts["hopper"] and "The obstacle is a limit of hipext." in verdicts["hopper"]
    assert lines[-1].startswith("Only a build can confirm that the sources of theirs compile and load")
    assert differences(owner.snapshot(), before[1]) == {}
    assert not [path for path in package.root.rglob("*") if path.suffix in (".o", ".so")]

    refusal = owner.refuses(tmp_path / "hopper")
    assert "wgmma" in refusal and "The obstacle is a limit of hipext." in refusal
    assert not any(advice in refusal for advice in ("#if", "hipext check", "rocm.", "Guard"))


@pytest.mark.wide("pip")
def test_a_dry_run_does_not_refuse_what_waits_for_another_build(light):
    light.publish("kernels", "1.0", {"kernels.py": "raise SystemExit('a stranger')"})
    kernels = light.source("kernels", files={"kernels.py": "", "kernel.c": ""}, on_build=FAILS)
    app = light.source("app", needs=["kernels"], on_start="import kernels")
    said = light.install("--dry-run", kernels, app).stdout
    assert "will be built by its own build system." in said
    assert "will be built after kernels" in said


@only_pip
def test_a_build_installs_nothing_in_a_dry_run(light):
    light.publish("helper", "1.0")
    command = ["-m", "pip", "install", "--no-index", "-f", str(light.links), "helper"]
    source = light.source(
        "app", on_start=f"import subprocess, sys; subprocess.check_call([sys.executable, *{command}])"
    )
    light.install("--dry-run", source)
    assert names_in(light) == set()


@only_uv
def test_doctor_sees_a_package_that_setup_py_installed(light):
    info = {"PKG-INFO": "Metadata-Version: 1.1\nName: old\nVersion: 1\n", "top_level.txt": "old\n"}
    files = {f"old-1.egg-info/{name}": text for name, text in info.items()}
    Project(light.site).write({**files, "old/__init__.py": "", "old/_C.so": binary("libc10_cuda.so")})
    said = light.hipext("doctor", fails=True).stdout
    assert "old 1 does not fit: it is for CUDA" in said
    assert "its source is not known" in said


@only_uv
def test_a_known_wheel_for_cuda_names_its_counterpart(light):
    for_cuda(light, "cupy_cuda12x")
    refusal = light.refuses("cupy-cuda12x")
    assert "cupy-rocm-7-0" in refusal and "repository" not in refusal
    light.publish("spconv_cu126", "2.3")  # Its kernels are compiled when it runs, so no binary shows them.
    assert "spconv has no build for ROCm" in light.install("spconv-cu126").stdout.partition("will not work")[2]


@pytest.mark.parametrize(
    ("version", "more", "options"),
    [
        ("2.6.0+rocm6.2.4", {}, "torchvision==0.21.0 --index-url https://download.pytorch.org/whl/rocm6.2.4"),
        ("2.9.1+cu130", {}, "torchvision==0.24.1 --index-url https://download.pytorch.org/whl/cu130"),
        ("2.9.1", {}, "torchvision==0.24.1"),
        (
            "2.15.0.dev20261201+rocm7.2",
            {},
            "torchvision==0.30.* --index-url https://download.pytorch.org/whl/nightly/rocm7.2 --pre",
        ),
        (
            "2.9.1+rocm7.2.0.lw.git7e1940d4",
            {},
            "torchvision==0.24.1 --no-index --find-links "
            "https://repo.radeon.com/rocm/manylinux/rocm-rel-7.2/ --no-deps",
        ),
        (
            "2.9.1+rocm7.11.0",
            {"rocm": "7.11.0"},
            "torchvision==0.24.1 --index-url https://repo.amd.com/rocm/whl-multi-arch/",
        ),
        ("2.9.0a0+gitabcdef", {}, None),
    ],
)
@only_uv
def test_the_cure_for_torchvision_pins_both_and_names_torchs_own_index(light, version, more, options):
    (light.site / f"torch-{light.torch_version}.dist-info/METADATA").unlink()
    for name, number in {"torch": version, **more}.items():
        light.has(name, number, {})
    cure = companion_cure("torchvision", {one.name: one for one in packages_in(light.site)}, is_pip=True)
    if options:
        assert shlex.split(cure.split("`")[1]) == ["pip", "install", f"torch=={version}", *options.split()]
    else:
        assert "`" not in cure


@pytest.mark.wide("pip")
def test_the_cure_for_torchvision_works_and_is_given_after_a_conflict_too(light, tmp_path):
    (theirs := tmp_path / "their index").mkdir()
    right = light.publish("torchvision", "0.29.1+owners", requires=["torch"])
    right.rename(theirs / right.name)
    origin = {"url": f"{theirs.as_uri()}/torch.whl", "archive_info": {}}
    (light.site / f"torch-{light.torch_version}.dist-info/direct_url.json").write_text(json.dumps(origin))
    for_cuda(light, "torchvision", version="0.29.1")
    (tmp_path / "constraints.txt").write_text("torchvision==0.20.1\n")
    cures = {
        light.refuses("torchvision", *more).rpartition("came: `")[2].partition("`")[0]
        for more in ([], ["-c", "constraints.txt"])
    }
    [words] = map(shlex.split, cures)
    light.own_installer(*words[words.index("install") :], "--no-index")
    assert light.ask("import torchvision; print(torchvision.version)") == "0.29.1+owners"


@pytest.mark.any_rocm
@only_pip
def test_a_fixed_source_is_compiled_once_and_again_after_torch_changes(owner, package):
    commit_all(package.setup("options['ext_modules'][0].define_macros = [('ANSWER', os.getenv('WANTED', '1'))]").root)
    url, answer = f"git+{package.root.as_uri()}", "import torch; from theirs import _C; print(_C.answer)"
    assert "compiling 2 of 2" in owner.install(url).stderr
    owner.own_installer("uninstall", "--yes", "theirs")
    assert "hipext: nothing to compile" in owner.install(url).stderr
    assert "compiling 2 of 2" in owner.install(url, WANTED=2).stderr
    assert owner.ask(answer) == "2"

    manifest = owner.site / "theirs-1.0.dist-info/hipext.json"
    manifest.write_text(manifest.read_text().replace('"2.14.1', '"2.13.0'))
    [row] = [row for row in json.loads(owner.hipext("doctor", "--json").stdout)["checks"] if row["name"] == "packages"]
    assert "theirs 1.0 does not fit: it was built for torch 2.13" in row["detail"]
    owner.hipext(*shlex.split(row["detail"].split("`")[1])[1:])
    assert '"2.14.1' in manifest.read_text()
    owner.own_installer("uninstall", "--yes", "theirs")
    assert not manifest.exists()
