"""Whether somebody has ported an extension to ROCm. If not, it is compiled as nvcc would compile it."""

import re
from collections.abc import Iterator

from hipext._portability.places import Place, search
from hipext._portability.program import Program
from hipext._portability.source import Source
from hipext._portability.warps import AMD_ONLY, WARP_FUNCTION, WAVE_HEADER, sixty_fours_for_rocm
from hipext._sources.text import blanked

_ROCM_MACRO = r"USE_ROCM|__HIP_PLATFORM_AMD__|TORCH_HIP_VERSION|HIPEXT_(?:ROCM|HAS_(?:GFX|WAVE)\w+)"
_NAMED_FOR_ROCM = re.compile(r"(?:\w*_)?(?:HIP|ROCM)(?:_\w*)?")
_HIP_HEADER = re.compile(r"#[ \t]*include[ \t]*[<\"](?P<what>hip/[\w/]+\.h)")
_LAUNCH_WAVE_SIZE = re.compile(r"\.\s*(?P<what>wave_size)\b")
_WITH_MASK = re.compile(r"\b__(?:\w+_sync|syncwarp|activemask)\s*\(")
# nvcc has refused these since 7.0.
_WITHOUT_MASK = re.compile(r"\b(?P<what>__(?:shfl(?:_up|_down|_xor)?|ballot|any|all))\s*\(")
_NO_NVIDIA_GPU_HAS = re.compile(
    r"\b(?i:k?_?(?:warp|wave|wavefront)_?size)[ \t]*[ \t=][ \t]*64[uU]?\b|\b__\w+_sync\s*\(\s*0[xX][fF]{16}"
    r"|\b__shfl_(?:down|xor)\s*\([^;,]{1,80},\s*32\s*[,)]"
)


def _is_for_hip_alone(place: Place) -> bool:
    """A header's own branch for HIP's compiler, as glm and Eigen have, has no vote."""
    around = (one for one in place.source.branches if one.body[0] <= place.offset < one.body[1])
    return any(one.tells == "rocm" or ("HIP" in one.directive.rest and not one.is_taken) for one in around)


def _in_any_branch(source: Source, macros: re.Pattern[str]) -> Iterator[Place]:
    """But for those under `#if 0`."""
    unused = [branch.body for branch in source.branches if branch.directive.rest.strip() == "0"]
    yield from search(source, macros, blanked(source.whole.code, unused))
    yield from search(source, WAVE_HEADER, blanked(source.whole.without_comments, unused))


def tests_for_rocm(program: Program) -> Iterator[Place]:
    given = (re.split(r"\W", define)[0] for define in program.defines)
    macros = re.compile(rf"\b(?:{'|'.join([_ROCM_MACRO, *sorted(filter(_NAMED_FOR_ROCM.fullmatch, given))])})\b")
    for source in program.sources:
        if not source.is_vendored and re.search(r"HIP|ROCM|hipext", source.whole.raw):
            yield from _in_any_branch(source, macros)


def code_for_amd(program: Program) -> Iterator[Place]:
    """What could mean something else with warps of 32 lanes, and that nobody writes for an NVIDIA GPU."""
    with_warps = [source for source in program.sources if WARP_FUNCTION.search(source.code)]
    for source in program.sources:
        if re.search(r"hip|rocprim|gfx|GFX|amdgcn|AMDGCN|64|wave_size", source.text):
            yield from search(source, AMD_ONLY)
            yield from search(source, _LAUNCH_WAVE_SIZE) if program.mentions(r"\bdevice_limits\b") else ()
            yield from (place for place in search(source, _HIP_HEADER, source.text) if not _is_for_hip_alone(place))
        for place in sixty_fours_for_rocm(source) if with_warps else ():
            if source in with_warps or re.search(r"(?i)warp|wave|lane", place.what):
                yield place
    for source in with_warps:
        yield from search(source, _NO_NVIDIA_GPU_HAS if source.is_translated else WARP_FUNCTION)
    if not any(_WITH_MASK.search(source.code) for source in with_warps):
        places = (place for source in with_warps for place in search(source, _WITHOUT_MASK))
        yield from (place for place in places if not _is_for_hip_alone(place))
