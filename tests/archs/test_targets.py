import itertools

import pytest

from hipext._archs.cuda import NVIDIA
from hipext._archs.parse import parse_allowlist, parse_either, parse_request
from hipext._archs.rocm import AMD, GENERIC_MEMBERS
from hipext._errors import HipextError
from hipext._wheels import guard


def names(targets):
    return " ".join(map(str, targets))


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("8.0,9.0", "8.0 9.0"),
        ("sm_90", "9.0"),
        ("80;90", "8.0 9.0"),
        ("8.0 9.0+PTX", "8.0 9.0+PTX"),
        ("9.0a", "9.0a"),
        ("10.0f", "10.0f"),
        ("Ampere", "8.0 8.6+PTX"),
        ("8.0;", "8.0"),
        (' "8.0 ; 9.0 + ptx"\r\n', "8.0 9.0+PTX"),
        ("sm100a,120,compute_90", "10.0a 12.0 9.0+PTX"),
        ("Ampere+Tegra", "8.7"),
        ("Rubin", "10.7+PTX"),
        ("Blackwell", "10.0 10.3 12.0 12.1+PTX"),
        ("13.1", "13.1"),
    ],
)
def test_cuda_spellings(text, meant):
    assert names(parse_request(NVIDIA, text)) == meant


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("gfx942;gfx950", "gfx942 gfx950"),
        ("GFX90A, gfx1100,", "gfx90a gfx1100"),
        ("gfx942:xnack-:sramecc+", "gfx942:sramecc+:xnack-"),
        ("gfx11-generic", "gfx11-generic"),
        ("rdna4", "gfx1200 gfx1201"),
        ("rdna4m", "gfx1170 gfx1171 gfx1172"),
        ("rdna3.5", "gfx1150 gfx1151 gfx1152 gfx1153 gfx1154"),
        ("cdna", "gfx908 gfx90a gfx942 gfx950"),
        ("AMDGCNSPIRV gfx12-5-generic", "amdgcnspirv gfx12-5-generic"),
        ("gfx1410", "gfx1410"),
    ],
)
def test_rocm_spellings(text, meant):
    assert names(parse_request(AMD, text)) == meant


@pytest.mark.parametrize(
    ("vendor", "text", "advice"),
    [
        (AMD, "gxf1032", "Did you mean 'gfx1032'"),
        (NVIDIA, "gfx942", "PYTORCH_ROCM_ARCH"),
        (AMD, "8.0", "TORCH_CUDA_ARCH_LIST"),
        (NVIDIA, "amper", "Did you mean 'ampere'"),
        (NVIDIA, "8.0a", "not a CUDA target"),
        (NVIDIA, "9", "not a CUDA target"),
        (NVIDIA, ">=", "not a CUDA target"),
        (AMD, "gfx942:xnack", "malformed features"),
        (AMD, "gfx942:xnack+:xnack-", "malformed features"),
        (AMD, "gfx1100:xnack+", "has no xnack"),
        (AMD, "amdgcnspirv:xnack+", "has no xnack"),
    ],
)
def test_malformed_targets(vendor, text, advice):
    with pytest.raises(HipextError, match=advice):
        parse_allowlist(vendor, text)


@pytest.mark.parametrize(
    ("target", "capabilities"),
    [
        ("5.0", "wave32"),
        ("7.5", "wave32 matrix-cores"),
        ("8.6", "wave32 matrix-cores bf16"),
        ("12.1", "wave32 matrix-cores bf16 fp8"),
        ("gfx900", "wave64"),
        ("gfx906", "wave64"),
        ("gfx908", "wave64 mfma matrix-cores"),
        ("gfx942", "wave64 mfma matrix-cores bf16 fp8"),
        ("gfx1012", "wave32"),
        ("gfx1030", "wave32"),
        ("gfx1151", "wave32 wmma matrix-cores bf16"),
        ("gfx11-generic", "wave32 wmma matrix-cores bf16"),
        ("gfx1154", "wave32 wmma matrix-cores bf16"),
        *(
            (f"gfx{name}", "wave32 wmma matrix-cores bf16 fp8")
            for name in ["1170", "1171", "1172", "11-7-generic", "1201", "1250", "1251", "12-5-generic", "1310"]
        ),
        ("amdgcnspirv", ""),
    ],
)
def test_capabilities(target, capabilities):
    assert parse_either(target)[0].capabilities == set(capabilities.split())


@pytest.mark.parametrize(
    ("code", "gpu", "toolkit", "runs"),
    [
        ("8.0", "8.6", (13, 0), True),
        ("8.6", "8.0", (13, 0), False),
        ("8.0", "8.7", (13, 1), False),
        ("8.0", "8.7", (13, 2), True),
        ("8.0", "9.0", (13, 0), False),
        ("8.0+PTX", "12.0", (13, 0), True),
        ("9.0a", "9.0", (13, 0), True),
        ("9.0a+PTX", "10.0", (13, 0), False),
        ("10.0a", "10.3", (13, 0), False),
        ("10.0f", "10.3", (13, 0), True),
        ("10.0f+PTX", "12.0", (13, 0), False),
        ("gfx11-generic", "gfx1151", (7, 2), True),
        ("gfx11-generic", "gfx1201", (7, 2), False),
        ("gfx11-generic", "gfx1154", (10, 0), True),
        ("gfx11-generic", "gfx1170", (10, 0), False),
        ("gfx11-7-generic", "gfx1172", (10, 0), True),
        ("gfx12-generic", "gfx1250", (10, 0), False),
        ("gfx12-5-generic", "gfx1251", (10, 0), True),
        ("amdgcnspirv", "gfx942:sramecc+:xnack-", (7, 2), True),
        ("gfx90a", "gfx90a:xnack-", (7, 2), True),
        ("gfx90a:xnack+", "gfx90a:xnack-", (7, 2), False),
    ],
)
def test_which_code_runs_where(code, gpu, toolkit, runs):
    assert parse_either(code)[0].runs_on(parse_either(gpu)[0], toolkit) == runs


def test_the_import_guard_has_the_same_rules():
    codes = parse_either(" ".join(f"{one} {one}+PTX" for one in [*NVIDIA.known, "9.0a", "10.0f", "12.0a"]))
    for code, gpu, toolkit in itertools.product(codes, NVIDIA.known, [(13, 0), (13, 2)]):
        assert guard._cuda_runs(str(code), str(gpu), list(toolkit)) == code.runs_on(gpu, toolkit), (code, gpu)
    processors = [*AMD.known, *parse_either("gfx90a:xnack+ gfx90a:sramecc+:xnack-")]
    for code, gpu in itertools.product([*processors, *parse_either(" ".join(GENERIC_MEMBERS))], processors):
        assert guard._rocm_runs(str(code), str(gpu), GENERIC_MEMBERS) == code.runs_on(gpu), (code, gpu)
