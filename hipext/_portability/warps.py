"""Which warp model the sources of the `hip` dialect were written for."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from hipext._portability.places import Place, place_of, search
from hipext._portability.program import Program
from hipext._portability.source import Branch, Source
from hipext._translate.names import WARP_FUNCTIONS

WARP_FUNCTION = re.compile(
    rf"\b__(?:{WARP_FUNCTIONS})\b|(?<![.>\w])warpSize\b|\bcoalesced_threads\b|\bWARP_(?:SHFL\w*|BALLOT)\b"
    r"|\b(?:hip)?cub::(?:Warp[A-Z]\w+|LaneId)\b"
)
_SYNC_FUNCTION = r"__(?:(?:shfl\w*|ballot|any|all|uni|match_\w+|reduce_\w+)_sync|syncwarp)"
_SET_TO = r"[ \t]*(?:=[ \t]*|[ \t{])\(?"  # In a declaration, or in a `#define`.
_THREAD = r"(?:threadIdx\.x|\btidx?|\bthread_?(?:id|idx|Id|Idx)x?|\blane\w*|thread_rank\(\))"
_LANE_NAME = r"\b\w{0,40}(?i:(?<!p)lane|warp|wave)\w{0,40}"
_SIZE_NAME = (
    r"\b(?i:\w{0,40}(?:(?:warp|wave|wavefront)_?(?:size|width|threads)|threads_?per_?(?:warp|wave))\w{0,40}"
    r"|(?:k|num)?_?(?:lanes|warp))"
)

_TYPE_32 = r"(?:unsigned(?:\s+int)?|int|u?int32_t|uint)\b(?!\s+long)"
_TYPE_64 = r"(?:long|u?int64_t|size_t)\b"
_VALUE_64 = re.compile(
    rf"\b{_TYPE_64}|\b0[xX][0-9a-fA-F]{{9,}}|\b\d\w*?[uU]?[lL]{{1,2}}[uU]?\b|\bU?(?:LL|L)ONG_MAX|INT64_"
)
_VALUE_32 = re.compile(r"(?<![\w.])\d|\bUINT(32)?_MAX\b")
_WARP_RESULT = re.compile(r"\b__(?:activemask|ballot|match)\w*|\w*BALLOT\w*")

_LANE_NUMBER = re.compile(
    rf"{_THREAD}\)?\s*(?:&\s*(?:31|0[xX]1[fF])|[%/]\s*32|>>\s*5)[uU]?\b"
    rf"|{_LANE_NAME}\s*=[^;,\n]{{0,80}}?(?P<what>&\s*(?:31|0[xX]1[fF])|[%/]\s*32|>>\s*5)[uU]?\b"
    r"|&\s*0[xX]1[fF][uU]?\b(?=[^\n]{0,80}(?i:lane|warp))"
)
_LANE_CONSTANT = re.compile(
    rf"\b\w{{0,40}}(?i:lane_?mask)\w{{0,40}}{_SET_TO}(?:31|0[xX]1[fF])\b|{_SIZE_NAME}{_SET_TO}32[uU]?\b"
)
# A reduction over the whole warp, whose steps start at 16.
_HALF_A_WARP = re.compile(
    r"\bfor\s*\([^;()]{0,40}?(?P<what>(?P<step>\b\w+)\s*=\s*16)\s*;[^;]{0,40};[^;)]{0,40}\)\s*\{?[^;{}]{0,80}?"
    r"\b__shfl_(?:down|xor)\s*\([^;,]{1,80},\s*(?P=step)\s*\)"
)
# Each row of such a block is taken for a warp.
_ROW_OF_32 = re.compile(r"\bdim3\s*(?:\w+\s*)?[({]\s*32\s*,")
_CUT_BALLOT = re.compile(
    rf"(?:(?<!long )\b{_TYPE_32}[ \t]+(?:const[ \t]+)?\w+[ \t]*=[ \t]*|\b__(?:popc|ffs|clz|brev)[ \t]*\([ \t~]*)"
    r"(?P<what>__ballot(?:_sync)?|__activemask|__match_(?:any|all)_sync)\b"
)
AMD_ONLY = re.compile(
    r"\b__(?:gfx\w+|GFX\d+)__\b|\b__AMDGCN_WAVEFRONT_SIZE\w*|\bHIPCUB_\w*WARP_THREADS\b|\bROCPRIM_WAVEFRONT_SIZE\b"
    r"|\brocprim::(?:\w*warp\w*|lane_id|ballot)\b|\b__ballot64\b|\bhipext::(?:wave_\w+|shuffle\w*)"
    r"|\b__builtin_amdgcn_(?:wavefrontsize|ballot|mbcnt|ds_b?permute|read(?:first)?lane|mfma)\w*"
)
_REAL_WAVE = re.compile(
    r"\bC10_WARP_SIZE\w*|\bwarp_size\s*\(\s*\)|(?:\.|->)\s*warpSize\b|\b\w+Attr(?:ibute)?WarpSize\b|ATTRIBUTE_WARP_SIZE\b"
    rf"|\bWARP_(?:SHFL\w*|BALLOT)\b|\bcuda_utils::(?:Warp|Block)Reduce\w*|\.\s*wave_size\b|{AMD_ONLY.pattern}"
)
_SIXTY_FOUR_LANES = re.compile(
    rf"{_SIZE_NAME}{_SET_TO}64[uU]?\b|{_LANE_NAME}\s*=[^;,\n]{{0,80}}?(?:&\s*(?:63|0[xX]3[fF])|%\s*64)[uU]?\b"
    r"|\b__(?:popcll|ffsll)\s*\(\s*__(?:ballot|activemask)\b|\b__shfl_(?:down|xor)\s*\([^;,]{1,80},\s*32\s*[,)]"
    r"|\b__shfl\w*\s*\((?:[^;()]|\([^;()]*\)){1,120},\s*64\s*\)"
)
_SIXTY_FOUR = re.compile(
    r"(?:#[ \t]*define[ \t]+\w+[ \t]+|\w+[ \t]*=[ \t]*|\breturn[ \t]+)\(?(?:64|63|0[xX]3[fF])[uU]?\)?[ \t]*(?=[;,]|$)"
    r"|\b0[xX][fF]{16}\w*",
    re.MULTILINE,
)
WAVE_HEADER = re.compile(r"(?<=[<\"])hipext/wave\.h")
HIP_GROUPS = re.compile(
    r"hip_cooperative_groups\.h|\bnamespace\s+cooperative_groups\s*\{|\b(?:this_multi_grid|multi_grid_group)\b"
)


def _cuda_has_64_too(source: Source, branch: Branch) -> bool:
    """Then it is the size of a tile or a block, and not of the wave."""
    others = (one for one in source.branches if one.opening == branch.opening and one.is_taken is False)
    return any(re.search(r"\b64\b", source.whole.code[slice(*one.body)]) for one in others)


def sixty_fours_for_rocm(source: Source) -> Iterator[Place]:
    for branch in source.branches:
        is_for_both = re.search(r"__CUDA\w+\W*\|\||\|\|[\s(]*(defined[\s(]*)?__CUDA", branch.directive.rest)
        is_for_rocm = branch.tells == "rocm" and branch.is_taken is not False and not is_for_both
        if is_for_rocm and not _cuda_has_64_too(source, branch):
            yield from (place_of(source, found) for found in _SIXTY_FOUR.finditer(source.code, *branch.body))


@dataclass(frozen=True)
class Evidence:
    """Lines with a silencer are left out."""

    program: Program

    @cached_property
    def _sources(self) -> list[Source]:
        return [source for source in self.program.sources if WARP_FUNCTION.search(source.code)]

    @cached_property
    def uses_hip_groups(self) -> bool:
        return any(HIP_GROUPS.search(source.text) for source in self.program.sources)

    @cached_property
    def _calls(self) -> re.Pattern[str]:
        """Also through a macro that only passes its arguments on."""
        alias = re.compile(
            rf"#[ \t]*define[ \t]+(\w+)(?:[ \t]+{_SYNC_FUNCTION}[ \t]*$"
            rf"|\((\w+)[^)]*\)[\s\\]*{_SYNC_FUNCTION}\(\(?\2\b)",
            re.MULTILINE,
        )
        names = {found[1] for source in self._sources for found in alias.finditer(source.whole.code)}
        return re.compile(
            rf"\b(?P<function>{'|'.join([_SYNC_FUNCTION, *names])})\s*\(\s*(?P<what>(?:[^,();]|\([^();]*\))+)[,)]"
        )

    def _mask_bits(self, expression: str, source: Source, seen: frozenset[str] = frozenset()) -> int | None:
        """`None` for a mask that is as wide as the warp, or of which the text does not tell."""
        if re.fullmatch(r"[\s(]*0[xX][fF]{8}[uUlL]*[\s)]*", expression):  # Whatever its type, it names 32 lanes.
            return 32
        if _VALUE_64.search(expression):
            return 64
        if re.match(rf"\s*(?:const\s+|static_cast\s*<\s*|\(\s*)?{_TYPE_32}", expression):
            return 32
        if _WARP_RESULT.search(expression):
            return None
        names = [name for name in re.findall(r"(?<![\w.])[A-Za-z_]\w*", expression) if name not in seen][:4]
        widths = {self._bits_of_name(name, source, seen | {name}) for name in names if len(seen) < 4}
        if 64 in widths or (len(names) == 1 and names[0] == expression.strip()):
            return 64 if 64 in widths else next(iter(widths), None)
        return 32 if 32 in widths or _VALUE_32.search(expression) else None

    def _bits_of_name(self, name: str, source: Source, seen: frozenset[str]) -> int | None:
        definition = re.compile(
            rf"#[ \t]*define[ \t]+{name}[ \t]+(?P<macro>.*)|\bauto\s+{name}\s*=(?P<auto>[^;]*)"
            rf"|\b(?P<type>(?:unsigned\s+)?(?:long\s+)*\w+)[\s&]+(?:const\s+)?{name}\s*[=;,){{]"
            rf"|\busing\s+{name}\s*=(?P<using>[^;]*)|\btypedef\b(?P<typedef>[^;]*)\b{name}\s*;"
        )
        # A file's own declarations hide those of the others.
        for candidates in ([source], self.program.sources):
            found = [match for one in candidates if name in one.code for match in definition.finditer(one.code)]
            if widths := {self._mask_bits(match[match.lastgroup or 0], source, seen) for match in found} - {None}:
                return max(filter(None, widths))
            if any(match["type"] != "return" for match in found):
                return None
        return None

    @cached_property
    def _masks(self) -> list[tuple[Place, int | None, str]]:
        masks = []
        for source in self.program.sources if self._sources else ():
            widths: dict[str, int | None] = {}
            for found in self._calls.finditer(source.code):
                if (mask := found["what"].strip()) not in widths:
                    widths[mask] = self._mask_bits(mask, source)
                masks.append((place_of(source, found), widths[mask], found["function"]))
        return masks

    @cached_property
    def narrow_masks(self) -> list[Place]:
        return [place for place, bits, _ in self._masks if bits == 32 and not place.is_silenced("shuffle-mask")]

    @cached_property
    def rejected_masks(self) -> list[Place]:
        """Those that a wave of 64 lanes refuses, since the project has no function of its own to take them."""
        own = self.program.defined
        return [
            place
            for place, bits, name in self._masks
            if bits == 32 and name not in own and name != "__syncwarp" and not place.is_silenced("shuffle-mask")
        ]

    @cached_property
    def cut_ballots(self) -> list[Place]:
        places = (place for source in self._sources for place in search(source, _CUT_BALLOT))
        return [place for place in places if not place.is_silenced("ballot-32")]

    @cached_property
    def lane_numbers(self) -> list[Place]:
        """Those of an extension with no warp function in it are harmless, and no evidence."""
        places = [
            place
            for source in self.program.sources
            if re.search(r"\b(3[12]|5|16|0[xX]1[fF])[uU]?\b", source.code)
            for pattern in (_LANE_NUMBER, _LANE_CONSTANT, _HALF_A_WARP)
            for place in search(source, pattern)
        ]
        places += (place for source in self._sources for place in search(source, _ROW_OF_32))
        return [place for place in places if not place.is_silenced("lane-32")]

    @property
    def uses_warps(self) -> bool:
        return bool(self._sources)

    @cached_property
    def of_32_lanes(self) -> list[Place]:
        return [*self.narrow_masks, *self.cut_ballots, *self.lane_numbers] if self.uses_warps else []

    @cached_property
    def of_the_real_wave(self) -> list[Place]:
        places = [place for place, bits, _ in self._masks if bits == 64]
        for source in self.program.sources:
            places += self._real_wave_in(source)
        return [place for place in places if not place.is_silenced("mixed-warps")]

    def _real_wave_in(self, source: Source) -> Iterator[Place]:
        own = self.program.defined
        yield from (place for place in search(source, _REAL_WAVE) if place.what.rstrip("( )") not in own)
        yield from search(source, WAVE_HEADER, source.text)
        if self.uses_warps and re.search(r"\b(6[34]|32|0[xX]3[fF])[uU]?\b|ll\b", source.code):
            yield from search(source, _SIXTY_FOUR_LANES)
        yield from sixty_fours_for_rocm(source)
        # What hipext does not rename acts on the whole wave.
        if self.uses_hip_groups:
            yield from search(source, re.compile(r"\bcoalesced_threads\b"))
        if not source.is_translated:
            yield from search(source, WARP_FUNCTION)


@dataclass(frozen=True)
class Warps:
    model: str
    size: int | None
    """Where it is the same on all the targets."""
    has_64_lanes: bool
    """On some target."""
    is_undecided: bool
    """The sources have evidence of both models, and nobody has chosen."""


def decide(evidence: Evidence, chosen: str | None, wave_sizes: frozenset[int]) -> Warps:
    is_undecided = not chosen and bool(evidence.of_32_lanes and evidence.of_the_real_wave)
    model = chosen or ("cuda" if evidence.of_32_lanes and not is_undecided else "native")
    sizes = {32} if model == "cuda" else wave_sizes
    return Warps(model, next(iter(sizes)) if len(sizes) == 1 else None, 64 in sizes, is_undecided)
