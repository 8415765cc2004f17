import pytest

from tests.support import extension

MARLIN = extension("demo._marlin", more='backends = ["cuda"]')


@pytest.mark.parametrize(
    ("torch", "label"),
    [
        ({"version": "2.14.1+cu130", "cuda": "13.0"}, "cu130.torch2.14"),
        ({"version": "2.4.0.dev20240412+rocm6.0", "hip": "6.0.32830-d62f6a171"}, "rocm6.0.torch2.4"),
        ({"version": "2.13.0+rocm10.0.0", "hip": "7.15.26333", "rocm": "10.0.0"}, "rocm10.0.torch2.13"),
        ({"version": "2.12.0a0+rocm7.12.0a20260304", "hip": "7.12.x"}, "rocm7.12.torch2.12"),
        ({"version": "2.4.1", "hip": "6.1.40093-61a06a2f8"}, "rocm6.1.torch2.4"),
        ({"version": "2.13.0+cpu"}, "cpu.torch2.13"),
    ],
)
def test_labels(plan, torch, label):
    assert (
        plan(extension(sources=["a.cpp"], more='backends = ["cuda", "rocm", "cpu"]'), torch=torch, files={"a.cpp": ""})[
            "label"
        ]
        == label
    )


def test_labels_of_the_stable_and_the_old_abi(plan, project):
    assert plan(extension(more='stable-abi = "2.10"'))["label"] == "cu130"
    assert plan(extension(more='stable-abi = "2.10"') + MARLIN)["label"] == "cu130.torch2.14"
    project.write(
        {"../site/torch/share/cmake/Torch/TorchConfig.cmake": 'set(TORCH_CXX_FLAGS "-D_GLIBCXX_USE_CXX11_ABI=0")'}
    )
    assert (
        plan(extension(), torch={"version": "2.6.0+cu124", "cuda": "12.4"})["label"] == "cu124.torch2.6.cxx11abifalse"
    )


def test_a_cuda_only_extension_is_skipped_on_rocm(plan):
    report = plan(extension() + MARLIN, torch="rocm")
    assert list(report["archs"]) == ["demo._C"]
    assert report["skipped"] == [{"name": "demo._marlin", "reason": "it is for cuda only, and this build is for rocm."}]


def test_nothing_to_build_fails_unless_it_is_optional(plan):
    assert "nothing to build for rocm" in plan(MARLIN, torch="rocm")["error"]
    assert "nothing to build for cpu" in plan(extension(), torch="cpu")["error"]
    assert plan(MARLIN + "optional = true", torch="rocm")["extensions"] == []


def test_the_backend_follows_torch(plan):
    assert plan(extension(), torch="rocm", gpus="gfx942", TORCH_CUDA_ARCH_LIST="9.0")["backend"] == "rocm"
    assert "is a cuda build" in plan(extension(), "--backend", "rocm")["error"]


def test_the_cpu_leaves_device_sources_out(plan):
    table = extension(sources=["*.c*"], more='backends = ["cpu"]\ndevice-sources = ["b.cpp"]\ncpu.defines = ["SLOW"]')
    [built] = plan(table, "--backend", "cpu", files={"a.cpp": "", "b.cpp": ""})["extensions"]
    assert (built["sources"], built["archs"], built["defines"]) == (["a.cpp"], [], ["SLOW"])


def test_version_bounds_come_before_all_else(plan):
    old = {"version": "2.4.0+rocm6.1", "hip": "6.1.40091"}
    error = plan('rocm.version = ">=6.2"\n' + extension(sources=["absent.cu"]), "--archs", "nonsense", torch=old)[
        "error"
    ]
    assert "tool.hipext.rocm.version asks for ROCm >=6.2, and this build has 6.1" in error
    assert "torch>=2.5" in plan('torch = ">=2.5"\n' + extension(), torch=old)["error"]
    assert "needs torch 2.10" in plan(extension(more='stable-abi = "2.10"'), torch=old)["error"]
    assert plan('torch = ">=2.12"\n' + extension(), torch={"version": "2.12.0a0+git1", "cuda": "13.0"})["status"] == 0


def test_lists_append_in_order_and_flags_repeat(plan):
    table = f"""
        flags = ["-D1"]
        rocm.flags = ["-mllvm", "-a"]
        {extension(more='flags = ["-D2"]')}
        rocm.flags = ["-mllvm", "-b"]
        [[tool.hipext.extensions.overrides]]
        flags = ["-D4"]
        [[tool.hipext.overrides]]
        flags = ["-D3"]
    """
    assert plan(table, torch="rocm")["extensions"][0]["flags"] == [
        "-D1",
        "-D2",
        "-mllvm",
        "-a",
        "-mllvm",
        "-b",
        "-D3",
        "-D4",
    ]


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ('backend = "cuda"', True),
        ('backend = ["rocm", "cpu"]', False),
        ('torch = ">=2.14"', True),
        ('torch = "<2.14"', False),
        ('cuda = ">=12.8"', True),
        ('cuda = ">=13.1"', False),
        ('rocm = ">=0"', False),
        ('arch = "9.0"', True),
        ('arch = [">=10.0", "gfx942"]', False),
        ('arch = "ampere"', True),
        ("env.SMALL = true", True),
        ("env.SMALL = false", False),
        ("env.UNSET = false", True),
        ('env.SMALL = "other"', False),
        ('cuda = ">=12.8"\nif.env.UNSET = true', False),
    ],
)
def test_conditions(plan, condition, holds):
    table = f'{extension()}[[tool.hipext.extensions.overrides]]\nif.{condition}\ndefines = ["ON"]'
    [built] = plan(table, "--archs", "8.0 9.0a", SMALL="TRUE")["extensions"]
    assert built["defines"] == (["ON"] if holds else [])


def test_generators_are_shown_and_not_run(plan, project):
    table = extension(sources=["{out}/*.cu"], more='generate = [["touch", "ran", "{out}", "{archs}"]]')
    [built] = plan(table, "--archs", "8.0 9.0")["extensions"]
    assert (built["generate"], built["sources"]) == ([["touch", "ran", "{out}", "8.0,9.0"]], ["{out}/*.cu"])
    assert not (project.root / "ran").exists()


def test_globs(plan):
    files = {"a/x.cu": "", "a/b/y[1].cu": "", "a/old.cu": "", "a/x.cuh": "", "build/hipext/k/z.cu": ""}
    table = extension(sources=["a/b/y[1].cu", "**/*.cu*"], more='exclude = ["**/old.cu"]')
    assert plan(table, files=files)["extensions"][0]["sources"] == ["a/b/y[1].cu", "a/x.cu", "k.cu"]


def test_a_hip_file_among_shared_sources(plan):
    assert "Move it to rocm.sources" in plan(extension(sources=["a.hip"]), files={"a.hip": ""})["error"]


SWITCH = "[[tool.hipext.overrides]]\nif.env.DEMO_SKIP_BUILD = true\nskip = true\n"


@pytest.mark.parametrize("torch", ["cuda", "rocm", "cpu"])
def test_a_switch_skips_an_extension_that_could_not_be_built(plan, torch):
    table = 'cuda.version = ">=99"\n' + extension(sources=["absent.cu"]) + SWITCH
    assert plan(table, torch=torch)["status"] == 1
    report = plan(table, torch=torch, DEMO_SKIP_BUILD="TRUE")
    assert report["extensions"] == []
    assert report["skipped"] == [
        {"name": "demo._C", "reason": "tool.hipext.overrides[0] sets skip (DEMO_SKIP_BUILD=TRUE)."}
    ]


def test_the_last_skip_decides(plan):
    kept = extension("demo._kept") + "[[tool.hipext.extensions.overrides]]\nskip = false\n"
    assert list(plan(extension() + kept + SWITCH, DEMO_SKIP_BUILD="1")["archs"]) == ["demo._kept"]


@pytest.mark.parametrize(("more", "cure"), [('files = ["k.cu"]', "`exclude`"), ('if.arch = "9.0"', "`optional`")])
def test_skip_is_for_a_whole_extension(plan, more, cure):
    assert cure in plan(extension() + SWITCH + more)["error"]


@pytest.mark.parametrize(
    ("machine", "written", "defines"),
    [("x86_64", '"x86_64"', ["ON"]), ("x86_64", '["aarch64"]', []), ("aarch64", '["ARM64", "ppc64le"]', ["ON"])],
)
def test_a_condition_on_the_processor(plan, monkeypatch, machine, written, defines):
    monkeypatch.setattr("platform.machine", lambda: machine)
    table = f'{extension()}[[tool.hipext.overrides]]\nif.platform-machine = {written}\ndefines = ["ON"]'
    assert plan(table)["extensions"][0]["defines"] == defines


@pytest.mark.parametrize(
    ("folder", "said"),
    [
        ("{package:absent_headers}/include", "Add its distribution to build-system.requires"),
        ("{package:nvidia-cutlass}/include", "the name that `import` takes"),
        ("{package:packaging}/include", "there is no such folder"),
    ],
)
def test_a_package_folder_that_is_not_there(plan, folder, said):
    assert said in plan(extension(more=f'include-dirs = ["{folder}"]'))["error"]
