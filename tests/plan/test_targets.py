import pytest

from tests.support import extension

LISTS = 'cuda.archs = ["8.0", "9.0", "12.0+PTX"]\nrocm.archs = ["gfx90a", "gfx942"]\n'
ONE = LISTS + extension()
CUDA_12 = {"version": "2.9.0+cu129", "cuda": "12.9"}


def test_no_gpu_and_no_variable_builds_the_allowlist_and_says_so(plan):
    for torch, archs in [("cuda", ["8.0", "9.0", "12.0+PTX"]), ("rocm", ["gfx90a", "gfx942"])]:
        report = plan(ONE, torch=torch)
        assert report["archs"]["demo._C"] == archs
        assert "the allowlist" in report["request"]
        assert "no GPU is visible" in report["said"]


def test_the_order_of_requests(plan):
    def built(*words, **options):
        return plan(extension(), *words, torch="rocm", gpus="gfx906", **options)["archs"]["demo._C"]

    assert built("--archs", "gfx908", PYTORCH_ROCM_ARCH="gfx942") == ["gfx908"]
    assert built(PYTORCH_ROCM_ARCH="gfx942", GPU_ARCHS="gfx950") == ["gfx942"]
    for variable in ("GPU_ARCHS", "HIP_ARCHITECTURES", "GPU_TARGETS", "AMDGPU_TARGETS"):
        assert built(PYTORCH_ROCM_ARCH=" ", **{variable: "gfx950"}) == ["gfx950"]
    assert built() == built(GPU_ARCHS="native") == ["gfx906"]
    assert "gfx1201" in built(GPU_ARCHS="all")


@pytest.mark.parametrize(
    ("allowlist", "asked", "built", "said"),
    [
        ('"8.0"', "8.6", ["8.0"], "8.6 is served by 8.0"),
        ('"8.0", "8.6"', "8.9", ["8.6"], ""),
        ('"9.0a"', "9.0", ["9.0a"], ""),
        ('"9.0a"', "9.0+PTX", ["9.0a"], "9.0+PTX is served by 9.0a"),
        ('"8.0", "9.0"', "8.0 9.0+PTX", ["8.0", "9.0+PTX"], ""),
        ('"8.0+PTX", "9.0"', "12.0", ["8.0+PTX"], ""),
        ('"8.0", "9.0"', "8.7 9.0", ["9.0"], "dropped 8.7: not in the allowlist"),
        ('">=7.0"', "7.0;8.0", ["8.0"], "dropped 7.0: not supported by CUDA 13.0"),
        ('">=8.0"', "10.1", ["11.0"], "names the target 10.1 11.0"),
        ('">=8.0"', "7.5 9.0a 10.0f", ["9.0a", "10.0f"], "dropped 7.5"),
        ('"hopper", "ada"', "8.0 8.9 9.0", ["8.9", "9.0"], ""),
        ('">=9.0", "8.0"', "all", ["8.0", "9.0", "10.0", "12.0"], ""),
    ],
)
def test_cuda_requests_within_an_allowlist(plan, allowlist, asked, built, said):
    report = plan(f"cuda.archs = [{allowlist}]\n{extension()}", TORCH_CUDA_ARCH_LIST=asked)
    assert report["archs"]["demo._C"] == built
    assert said in report["said"]


def test_a_toolkit_before_the_rename(plan):
    assert plan(extension(), "--archs", "7.0 11.0", torch=CUDA_12)["archs"]["demo._C"] == ["7.0", "10.1"]


@pytest.mark.parametrize(
    ("allowlist", "asked", "built"),
    [
        ('"gfx942"', "gfx942:sramecc+:xnack-", ["gfx942:sramecc+:xnack-"]),
        ('"gfx90a"', "gfx90a;gfx90a:xnack+", ["gfx90a:xnack+", "gfx90a:xnack-"]),
        ('"gfx90a:xnack-"', "gfx90a", ["gfx90a:xnack-"]),
        ('"gfx11-generic"', "gfx1100 gfx1151", ["gfx11-generic"]),
        ('"gfx1100", "gfx1151"', "gfx11-generic", ["gfx1100", "gfx1151"]),
        ('"rdna"', "gfx11-generic gfx942", ["gfx11-generic"]),
        ('"gfx11-generic", "amdgcnspirv"', "gfx1100", ["gfx11-generic"]),
        ('"gfx1100", "amdgcnspirv"', "gfx942:xnack- gfx1100", ["amdgcnspirv", "gfx1100"]),
        ('"gfx942", "gfx1100"', "amdgcnspirv gfx1100", ["gfx1100"]),
        ('"cdna3", "rdna4"', "all", ["gfx942", "gfx1200", "gfx1201"]),
        ('">=gfx942"', "gfx90a gfx950 gfx1310", ["gfx950", "gfx1310"]),
    ],
)
def test_rocm_requests_within_an_allowlist(plan, allowlist, asked, built):
    report = plan(f"rocm.archs = [{allowlist}]\n{extension()}", torch="rocm", PYTORCH_ROCM_ARCH=asked)
    assert report["archs"]["demo._C"] == built


@pytest.mark.parametrize("card", ["gfx1100", "gfx906"])
def test_an_unsupported_card_is_refused(plan, card):
    error = plan(ONE, torch="rocm", gpus=card)["error"]
    assert all(part in error for part in (card, "the visible GPUs", "gfx90a, gfx942", "allow-unlisted-archs"))


def test_an_unlisted_target_can_be_forced_and_is_marked(plan):
    [forced] = plan(ONE, "--allow-unlisted-archs", "--archs", "gfx942,gfx1100", torch="rocm")["extensions"]
    assert (forced["archs"], forced["untested"]) == (["gfx942", "gfx1100"], ["gfx1100"])


def test_an_images_preset_list_does_not_build_for_other_cards(plan):
    preset = {"PYTORCH_ROCM_ARCH": "gfx906;gfx908;gfx90a;gfx942;gfx1030;gfx1100;gfx1101;gfx1201", "torch": "rocm"}
    assert "nothing would be built for this machine's GPU (gfx1100)" in plan(ONE, gpus="gfx1100", **preset)["error"]
    assert plan(ONE, gpus="gfx942", **preset)["archs"]["demo._C"] == ["gfx90a", "gfx942"]
    assert plan(ONE, gpus="gfx1100", torch="rocm", PYTORCH_ROCM_ARCH="gfx942")["archs"]["demo._C"] == ["gfx942"]


def test_an_integrated_gpu_beside_the_real_one(plan):
    report = plan(ONE, torch="rocm", gpus="gfx1036 gfx942")
    assert report["archs"]["demo._C"] == ["gfx942"]
    assert "dropped gfx1036" in report["said"]


def test_a_card_that_rocm_has_dropped_is_built_for_only_when_it_is_the_one_asked_for(plan):
    report = plan(extension(), torch="rocm", gpus="gfx803 gfx1100")
    assert report["archs"]["demo._C"] == ["gfx1100"]
    assert "dropped gfx803: too old for ROCm" in report["said"]
    assert plan(extension(), torch="rocm", gpus="gfx803")["archs"]["demo._C"] == ["gfx803"]
    named = plan(extension(), torch="rocm", gpus="gfx803 gfx1100", PYTORCH_ROCM_ARCH="gfx803;gfx1100")
    assert named["archs"]["demo._C"] == ["gfx803", "gfx1100"]


@pytest.mark.parametrize(("cuda", "built"), [("13.3", ["10.0"]), ("13.4", ["10.0", "10.7+PTX"])])
def test_rubin_needs_cuda_13_4(plan, cuda, built):
    report = plan(extension(), "--archs", "10.0 Rubin", torch={"version": "2.14.1", "cuda": cuda})
    assert report["archs"]["demo._C"] == built


def test_a_gpu_newer_than_the_compiler_gets_ptx(plan):
    assert plan(extension(), torch={"version": "2.6.0+cu126", "cuda": "12.6"}, gpus="12.0")["archs"]["demo._C"] == [
        "9.0+PTX"
    ]


def test_targets_in_the_other_vendors_variable(plan):
    assert "Set PYTORCH_ROCM_ARCH" in plan(ONE, torch="rocm", TORCH_CUDA_ARCH_LIST="gfx942")["error"]
    assert "PYTORCH_ROCM_ARCH" in plan(ONE, TORCH_CUDA_ARCH_LIST="gfx942")["error"]
    assert plan(ONE, torch="rocm", TORCH_CUDA_ARCH_LIST="8.0")["status"] == 0


def test_native_with_no_gpu(plan):
    assert "finds no CUDA GPU" in plan(ONE, "--archs", "native")["error"]


@pytest.mark.parametrize(
    ("card", "built"), [("gfx1012", False), ("gfx906", False), ("gfx908", True), ("gfx1201", True)]
)
def test_a_part_that_needs_matrix_instructions(plan, card, built):
    library = 'optional = true\nrocm.needs = ["matrix-cores"]\nrocm.libraries = ["hipblaslt"]'
    report = plan(
        extension() + extension("demo._lt", ["lt.cpp"], library), torch="rocm", gpus=card, files={"lt.cpp": ""}
    )
    assert ("demo._lt" in report["archs"]) == built
    assert report["archs"]["demo._C"] == [card]
    assert built or "without matrix-cores" in report["skipped"][0]["reason"]


def test_an_extensions_allowlist_replaces_the_projects(plan):
    report = plan(ONE + extension("demo._old", more='cuda.archs = ["7.5"]'))
    assert report["archs"] == {"demo._C": ["8.0", "9.0", "12.0+PTX"], "demo._old": ["7.5"]}


@pytest.mark.parametrize(
    ("asked", "hopper", "fp8"),
    [("all", ["9.0a"], ["8.9"]), ("9.0", ["9.0a"], None), ("8.9", None, ["8.9"]), ("8.0", None, None)],
)
def test_targets_of_single_files(plan, asked, hopper, fp8):
    entry = '[[tool.hipext.overrides]]\nfiles = ["{}.cu"]\ncuda.archs = ["{}"]\n'
    table = LISTS + extension(sources=["*.cu"]) + entry.format("hopper", "9.0a") + entry.format("fp8", "8.9")
    [built] = plan(table, "--archs", asked, files={"hopper.cu": "", "fp8.cu": ""})["extensions"]
    for name, archs in [("hopper", hopper), ("fp8", fp8)]:
        assert built["files"].get(f"{name}.cu", {}).get("archs") == archs
        assert (
            (f"{name}.cu" in built["dropped"])
            == (f"HIPEXT_BUILT_{name.upper()}_CU=1" not in built["macros"])
            == (not archs)
        )
    assert ("HIPEXT_HAS_SM_90A=1" in built["macros"]) == bool(hopper)


@pytest.mark.parametrize(
    ("flags", "built"),
    [
        (
            '"-gencode", "arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=[sm_90,compute_90]"',
            ["8.0", "9.0+PTX"],
        ),
        ('"--generate-code arch=compute_90a,code=sm_90a"', ["9.0a"]),
        ('"-arch=sm_86"', ["8.6+PTX"]),
        ('"-arch=compute_80", "-code=sm_80,sm_86"', ["8.0", "8.6"]),
        ('"-arch=native", "--offload-arch=gfx942"', ["8.0", "9.0", "12.0+PTX"]),
    ],
)
def test_target_flags_are_read_as_the_allowlist(plan, flags, built):
    [one] = plan(LISTS + extension(more=f"flags = [{flags}]"))["extensions"]
    assert (one["archs"], one["flags"]) == (built, [])


def test_a_flag_or_name_that_contains_arch(plan):
    table = LISTS + extension("demo.search", more='flags = ["-DSEARCH=1", "-Xcompiler", "-march=x86-64-v3"]')
    [one] = plan(table, "--archs", "9.0")["extensions"]
    assert (one["archs"], one["flags"]) == (["9.0"], ["-DSEARCH=1", "-Xcompiler", "-march=x86-64-v3"])
