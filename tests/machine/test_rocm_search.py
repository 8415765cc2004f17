"""Which ROCm is chosen, and what is said about it. The compiler is always a real one."""

import pytest

from hipext._machine.rocm_toolkit import find_rocm
from hipext._machine.toolkit import ToolkitError
from hipext._machine.torch_install import Torch
from tests.rig import old_rocm
from tests.support import Project, executable, extension, need

pytestmark = pytest.mark.slow

HIP = {"6.2": "6.2.41134", "6.4": "6.4.43482", "7.0": "7.0.51831", "7.1": "7.1.25424", "7.2": "7.2.53211"}
HIP |= {"7.14": "7.14.60850", "10.0": "7.15.26333"}


@pytest.fixture
def install(tmp_path):
    """Puts a ROCm that says that it is this release in a folder below the machine's root."""

    def call(folder, release, headers=()):
        numbers = zip(("MAJOR", "MINOR", "PATCH"), HIP[release].split("."), strict=True)
        header = "".join(f"#define HIP_VERSION_{name} {number}\n" for name, number in numbers)
        files = {"include/hip/hip_version.h": header, ".info/version": f"{release}.0-43\n"}
        root = Project(tmp_path / folder).write(files | dict.fromkeys(headers, "")).root
        (root / "lib").mkdir()
        (root / "lib/llvm").symlink_to(need(old_rocm.toolkit) / "llvm")
        return root

    return call


@pytest.fixture
def find(tmp_path):
    def call(release, **environ):
        torch = Torch(tmp_path / "site/torch", f"2.15.0+rocm{release}", hip=HIP[release])
        return find_rocm(torch, {name: str(value) for name, value in environ.items()}, tmp_path)

    return call


def test_variables_path_and_conda(install, find):
    root = install("apps/rocm", "6.4")
    executable(root / "bin/hipcc", "exit 1")
    for environ in [{"ROCM_HOME": root}, {"ROCM_PATH": root}, {"PATH": root / "bin"}, {"CONDA_PREFIX": root}]:
        toolkit = find("6.4", **environ)
        assert (toolkit.root, toolkit.version, toolkit.notices) == (root, "6.4.0", ())
        assert {"gfx906", "gfx1012", "gfx1151", "gfx11-generic"} <= toolkit.accepted


def test_an_exact_match_wins_wherever_it_comes_in_the_search(install, find):
    on_path, exact = install("opt/rocm", "7.2"), install("opt/rocm-7.0.0", "7.0")
    install("opt/rocm-7.1.0", "7.1")
    executable(on_path / "bin/hipcc", "exit 1")
    toolkit = find("7.0", PATH=on_path / "bin")
    assert (toolkit.root, toolkit.notices) == (exact, ())


def test_of_two_near_matches_the_older_is_taken(install, find):
    install("opt/rocm", "7.2")
    older = install("opt/rocm-7.0.0", "7.0")
    toolkit = find("7.1")
    assert toolkit.root == older
    assert "A minor difference usually works" in toolkit.notices[0]


def test_rocm_10_beside_a_system_that_has_7_2(install, find):
    system = install("opt/rocm", "7.2", ["include/thrust/complex.h"])
    [notice] = find("10.0").notices
    assert "is ROCm 7.2 (HIP 7.2), and torch was built with ROCm 10.0 (HIP 7.15)" in notice
    assert "several releases apart" in notice
    assert "minor" not in notice
    assert "--index-url https://stable.repo.amd.com/rocm/whl-next/ 'rocm[devel]==10.0.*'" in notice

    nearer = install("opt/rocm/core-7.14", "7.14")
    assert find("10.0").root == nearer
    core = install("site/_rocm_sdk_core", "10.0")
    toolkit = find("10.0")
    assert (toolkit.root, toolkit.version, toolkit.hip, toolkit.notices) == (core, "10.0.0", (7, 15), ())

    named = find("10.0", ROCM_PATH=system)
    assert named.root == system
    assert f"To use {core} (the pip SDK), which matches, unset ROCM_HOME and ROCM_PATH" in named.notices[0]


def test_of_two_exact_matches_the_one_with_the_libraries_is_taken(install, find):
    install("site/_rocm_sdk_core", "7.14")
    whole = install("opt/rocm/core-7.14", "7.14", ["include/thrust/complex.h"])
    assert find("7.14").root == whole


def test_a_variable_that_does_not_fit_rules_out_all_but_torchs_own_sdk(install, find):
    old = install("opt/rocm-6.4.0", "6.4")
    install("opt/rocm", "7.14")
    with pytest.raises(ToolkitError, match=r"(?s)ROCm 7\.14 .*\(ROCM_PATH\) has HIP 6\.4.*amdrocm-core-sdk"):
        find("7.14", ROCM_PATH=old)
    core = install("site/_rocm_sdk_core", "7.14")
    toolkit = find("7.14", ROCM_PATH=old)
    assert toolkit.root == core
    assert toolkit.notices == (f"{core} (the pip SDK) is used, because {old} (ROCM_PATH) has HIP 6.4.",)


def test_a_release_that_has_no_wheels_is_not_sent_to_pip(install, find):
    install("opt/rocm", "7.2")
    with pytest.raises(
        ToolkitError, match=r"(?s)has HIP 7\.2.*Install ROCm 6\.4: rocm-hip-sdk .*/rocm/apt/6\.4"
    ) as refusal:
        find("6.4")
    assert "pip" not in str(refusal.value).splitlines()[-1]


def test_a_match_with_no_compiler_gives_way_and_is_named(install, find):
    exact, near = install("opt/rocm-7.1.0", "7.1"), install("opt/rocm-7.2.0", "7.2")
    (exact / "lib/llvm").unlink()
    toolkit = find("7.1")
    assert toolkit.root == near
    assert f"because {exact} (the usual prefixes) has HIP's headers and no clang++" in toolkit.notices[0]


@pytest.mark.parametrize("toolkit", ["6.2", "6.4"])
def test_a_runtime_before_6_4_takes_no_generic_target(install, find, toolkit):
    install("opt/rocm", toolkit)
    assert {"gfx1100", "gfx11-generic"} & find("6.2").accepted == {"gfx1100"}


@pytest.mark.parametrize(
    ("fields", "label"),
    [
        ({"version": "2.15.0+rocm10.0", "hip": "7.15.26333", "rocm": "10.0.0"}, "rocm10.0.torch2.15"),
        ({"version": "2.14.0+rocm7.14", "hip": "7.14.60850", "rocm": "7.14.0"}, "rocm7.14.torch2.14"),
        ({"version": "2.9.1+rocm7.10.0a20251120", "hip": "7.2.25465"}, "rocm7.10.torch2.9"),
    ],
)
def test_labels_name_rocms_release_and_not_hips(plan, fields, label):
    assert plan(extension(), "--archs", "gfx942", torch=fields)["label"] == label


def test_a_tilde_that_names_no_home_gets_a_message(find):
    with pytest.raises(ToolkitError, match=r"~nobody-here/rocm \(ROCM_HOME\) has no include/hip"):
        find("7.2", ROCM_HOME="~nobody-here/rocm")
