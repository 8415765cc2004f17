"""The forms of the instructions that compute on one thread's registers, and a conformance program for any of them.

In a pattern, `(a|b)` is a choice. `$=T` is the result and `$T` is an operand, where `T` is a member of `PtxOperands` in
`ptx.cuh`. A digit for `T` counts the types among the choices, and `wide` is twice the first of those. `@name` is one of
`_SELECTORS`, which differs from form to form.
"""

import itertools
import re
import zlib
from collections.abc import Iterator, Sequence

_INTEGER = "(s16|u16|s32|u32|s64|u64)"
_BYTE_OR_INTEGER = f"(s8|u8|{_INTEGER[1:]}"
_WORD = "(s32|u32)"
_LONG = "(s32|u32|s64|u64)"
_BITS = "(b16|b32|b64)"
_ANY = "(b16|b32|b64|s16|u16|s32|u32|s64|u64|f32|f64)"
_HALF = "(f16|f16x2|bf16|bf16x2)"
_ORDER = "(eq|ne|lt|le|gt|ge)"
_COMPARISON = "(eq|ne|lt|le|gt|ge|lo|ls|hi|hs|equ|neu|ltu|leu|gtu|geu|num|nan)"
_ROUNDING = "(|.rn|.rz|.rm|.rp)"
_ONE, _TWO, _THREE = "$=0, $0;", "$=0, $0, $0;", "$=0, $0, $0, $0;"
_VIDEO_OPERATION, _VIDEO = "(vadd|vsub|vabsdiff|vmin|vmax)", "$=u32, $u32@part, $u32@part"
_PREDICATES = "{.reg .pred p, q, r; setp.lt.s32 r, $s32, 0;"
_BOTH = "selp.u32 %0, 1, 0, p; @q add.u32 $=u32, %0, 2;}"

PATTERNS = {
    "integers": [
        f"(add|sub|min|max|div|rem).{_INTEGER} {_TWO}",
        "(add|sub).sat.s32 $=s32, $s32, $s32;",
        f"(abs|neg).{_INTEGER} {_ONE}",
        f"mul.(lo|hi).{_INTEGER} {_TWO}",
        f"mad.(lo|hi)(|.sat).{_INTEGER} {_THREE}",
        "mul.wide.(s16|u16|s32|u32) $=wide, $0, $0;",
        "mad.wide.(s16|u16|s32|u32) $=wide, $0, $0, $wide;",
        f"mul24.(lo|hi).{_WORD} {_TWO}",
        f"mad24.(lo|hi)(|.sat).{_WORD} {_THREE}",
        f"sad.{_INTEGER} {_THREE}",
        f"(dp4a|dp2a.lo|dp2a.hi).{_WORD}.{_WORD} {_THREE}",
        f"{{.reg .b64 t; add.cc.u64 t, $u64, $u64; (add.cc|addc|addc.cc|subc|sub.cc).{_LONG} {_TWO}}}",
        f"{{.reg .b64 t; sub.cc.u64 t, $u64, $u64; (subc|subc.cc|addc).{_LONG} {_TWO}}}",
        f"{{.reg .b64 t; add.cc.u64 t, $u64, $u64; (mad|madc).(lo|hi)(|.cc).{_LONG} {_THREE}}}",
        f"{{.reg .b64 t; add.cc.u64 t, $u64, $u64; (add|addc).cc.{_LONG} {_TWO} addc.u@size %0, 0, 0;}}",
        f"{{.reg .b64 t; sub.cc.u64 t, $u64, $u64; (sub|subc).cc.{_LONG} {_TWO} subc.u@size %0, 0, 0;}}",
        f"{{.reg .b64 t; add.cc.u64 t, $u64, $u64; (mad|madc).(lo|hi).cc.{_LONG} {_THREE} addc.u@size %0, 0, 0;}}",
    ],
    "bits": [
        f"(and|or|xor).{_BITS} {_TWO}",
        f"(not|cnot).{_BITS} {_ONE}",
        f"(shl|shr).{_ANY} $=0, $0, $count;",
        "shf.(l|r).(clamp|wrap).b32 $=b32, $b32, $b32, $count;",
        "(popc|clz).(b32|b64) $=u32, $0;",
        f"brev.(b32|b64) {_ONE}",
        f"bfind(|.shiftamt).{_LONG} $=u32, $0;",
        f"bfe.{_LONG} $=0, $0, $count, $count;",
        "bfi.(b32|b64) $=0, $0, $0, $count, $count;",
        "bmsk.(clamp|wrap).b32 $=b32, $count, $count;",
        f"szext.(clamp|wrap).{_WORD} $=0, $0, $count;",
        "fns.b32 $=b32, $b32, $position, $step;",
        "prmt.b32(|.f4e|.b4e|.rc8|.ecl|.ecr|.rc16) $=b32, $noise, $noise, $b32;",
        "lop3.b32 $=b32, $b32, $b32, $b32, (0|0x01|0x1e|0x6a|0x80|0x96|0xca|0xe8|0xea|0xf8|0xfe|255);",
    ],
    "comparisons": [
        f"set.{_COMPARISON}(|.ftz).(u32|s32|f32).{_ANY} $=0, $1, $1;",
        f"{_PREDICATES} setp.{_COMPARISON}(|.ftz).{_ANY} p|q, $0, $0; {_BOTH}",
        f"{_PREDICATES} setp.{_COMPARISON}.(and|or|xor)(|.ftz).{_ANY} p|q, $0, $0, @r; {_BOTH}",
        f"{{.reg .pred p; setp.{_COMPARISON}(|.ftz).(f16) p, $0, $0; selp.u32 $=u32, 1, 0, p;}}",
        f"{_PREDICATES} selp.{_ANY} $=0, $0, $0, r;}}",
        f"slct(|.ftz).{_ANY}.(s32|f32) $=0, $0, $0, $1;",
        f"{_PREDICATES} setp.gt.u32 q, $u32, 255; (and|or|xor).pred p, q, r; {_BOTH}",
        f"{_PREDICATES} (not|mov).pred p, r; mov.pred q, 1; {_BOTH}",
        "{.reg .pred p; testp.(finite|infinite|number|notanumber|normal|subnormal).(f32|f64) p, $0;"
        " selp.u32 $=u32, 1, 0, p;}",
        f"mov.{_ANY} {_ONE}",
    ],
    "floats": [
        f"(add|sub|mul){_ROUNDING}(|.ftz)(|.sat).(f32) {_TWO}",
        f"(fma|mad){_ROUNDING}(|.ftz)(|.sat).(f32) {_THREE}",
        f"div{_ROUNDING}(|.ftz).(f32) {_TWO}",
        f"(rcp|sqrt){_ROUNDING}(|.ftz).(f32) {_ONE}",
        f"(add|sub|mul|div)(|.rn).(f64) {_TWO}",
        f"(fma|mad).rn.(f64) {_THREE}",
        f"(rcp|sqrt).rn.(f64) {_ONE}",
        f"(abs|neg)(|.ftz).(f32|f64|{_HALF[1:]} {_ONE}",
        f"(min|max)(|.ftz)(|.NaN).(f32|f64|{_HALF[1:]} {_TWO}",
        "copysign.(f32|f64) $=0, $0, $0;",
        f"(add|sub|mul)(|.rn)(|.ftz)(|.sat).{_HALF} {_TWO}",
        f"fma.rn(|.ftz)(|.sat|.relu).{_HALF} {_THREE}",
    ],
    "conversions": [
        f"cvt(|.sat).{_BYTE_OR_INTEGER}.{_BYTE_OR_INTEGER} $=0, $1;",
        f"cvt.(rni|rzi|rmi|rpi)(|.ftz)(|.sat).{_BYTE_OR_INTEGER}.(f16|f32|f64) $=0, $1;",
        f"cvt.(rn|rz|rm|rp)(|.ftz)(|.sat).(f16|f32|f64).{_BYTE_OR_INTEGER} $=0, $1;",
        "cvt(|.rn|.rz|.rm|.rp|.rni|.rzi|.rmi|.rpi)(|.ftz)(|.sat).(f16|f32|f64).(f16|f32|f64) $=0, $1;",
        "cvt.(rn|rz)(|.relu)(|.satfinite).(f16|bf16).f32 $=0, $f32;",
        "cvt.(rn|rz)(|.relu)(|.satfinite).(f16x2|bf16x2).f32 $=0, $f32, $f32;",
        "cvt.f32.bf16 $=f32, $bf16;",
        "cvt.rna.tf32.f32 $=b32, $f32;",
        "cvt.pack.sat.(u16|s16).s32 $=b32, $s32, $s32;",
        "cvt.pack.sat.(u8|s8|u4|s4|u2|s2).s32.b32 $=b32, $s32, $s32, $b32;",
        "cvt.(s16|u16).u32 $=u32, $u32;",
        "cvt.rni.sat.s8.(f32|f16) $=b16, $0;",
        "cvt.(rni|rmi).sat.(u32|s32|u8).f32 $=u32, $f32;",
    ],
    "video": [
        f"{_VIDEO_OPERATION}.{_WORD}.{_WORD}.{_WORD} {_VIDEO};",
        f"{_VIDEO_OPERATION}.{_WORD}.{_WORD}.{_WORD}.add {_VIDEO}, $u32;",
        f"{_VIDEO_OPERATION}.{_WORD}.{_WORD}.{_WORD} $=u32@merge, $u32@part, $u32@part, $u32;",
        f"{_VIDEO_OPERATION}.{_WORD}.s32.s32.sat ({_VIDEO}|$=u32, $u32, $u32);",
        f"(vmin|vmax).(s32.s32.s32|u32.u32.u32).(add|min|max) ({_VIDEO}|$=u32, $u32, $u32), $u32;",
        "(vadd|vsub).u32.u32.u32 $=u32.(b0|b1|b2|b3|h0), $u32, $u32, $u32;",
        "vadd.u32.s32.s32.sat.min $=u32, $u32, $u32, $u32;",
        f"(vshl|vshr).{_WORD}.{_WORD}.u32.(clamp|wrap) $=u32, $u32@part, $count;",
        f"(vshl|vshr).{_WORD}.{_WORD}.u32.(clamp|wrap).add $=u32, $u32@part, $count, $u32;",
        f"vset.{_WORD}.{_WORD}.{_ORDER} {_VIDEO};",
        f"vset.{_WORD}.{_WORD}.{_ORDER}.add {_VIDEO}, $u32;",
        f"vmad.{_WORD}.{_WORD}.{_WORD}(|.po) {_VIDEO}, $u32;",
        f"(vadd2|vsub2|vavrg2|vabsdiff2|vmin2|vmax2).{_WORD}.{_WORD}.{_WORD}(|.sat|.add) {_THREE}",
        f"(vadd4|vsub4|vavrg4|vabsdiff4|vmin4|vmax4).{_WORD}.{_WORD}.{_WORD}(|.sat|.add) {_THREE}",
        f"(vset2|vset4).{_WORD}.{_WORD}.{_ORDER}(|.add) {_THREE}",
    ],
}
_PARTS = [".b0", ".b1", ".b2", ".b3", ".h0", ".h1"]
_SELECTORS = {"part": ["", "", "", *_PARTS], "merge": _PARTS[:-1], "r": ["r", "!r"]}
_CHOICE = re.compile(r"\(([^()]*)\)")
_OPERAND = re.compile(r"\$(=?)(\w+)")
_TYPE = re.compile(r"[sub](8|16|32|64)|b?f(16|32|64)(x2)?")
_CONSTRAINTS = {"16": "h", "f32": "f", "f64": "d", "64": "l"}


def constraint(kind: str) -> str:
    return next((letter for end, letter in _CONSTRAINTS.items() if kind.endswith(end)), "r")


def _statement(pattern: str, choices: Sequence[str]) -> str:
    left = iter(choices)
    text = _CHOICE.sub(lambda _: next(left), pattern)
    types = [choice for choice in choices if _TYPE.fullmatch(choice)]

    def kind(found: re.Match[str]) -> str:
        if found[2] == "wide":
            return f"${found[1]}{types[0][0]}{2 * int(types[0][1:])}"
        return f"${found[1]}{types[int(found[2])]}" if found[2].isdigit() else found[0]

    def selector(found: re.Match[str]) -> str:
        options = _SELECTORS[found[1]]
        return options[zlib.crc32(f"{found.start()}{text}".encode()) % len(options)]

    text = _OPERAND.sub(kind, text.replace("@size", types[0][1:] if types else ""))
    return re.sub(rf"@({'|'.join(_SELECTORS)})\b", selector, text)


def expanded(pattern: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each statement, with the choices that make it. Not all are valid PTX."""
    for choices in itertools.product(*(group.split("|") for group in _CHOICE.findall(pattern))):
        yield _statement(pattern, choices), choices


def numbered(statement: str) -> tuple[str, list[str]]:
    """The text as `asm` takes it, and the kinds of its operands, with the result's first."""
    kinds = [""]

    def number(found: re.Match[str]) -> str:
        if found[1]:
            kinds[0] = found[2]
            return "%0"
        kinds.append(found[2])
        return f"%{len(kinds) - 1}"

    return _OPERAND.sub(number, statement), kinds


def line_of_source(statement: str) -> str:
    text, (result, *kinds) = numbered(statement)
    # Each operand of one constraint comes from another set, so that the sets' edges meet in pairs.
    sets = {letter: itertools.cycle("abc") for letter in "hrlfd"}
    operands = [f'"{constraint(kind)}"({next(sets[constraint(kind)])}.{kind})' for kind in kinds]
    macro = result.upper() if "f" in result else {"h": "B16", "r": "B32", "l": "B64"}[constraint(result)]
    return f'PUT_{macro}("{text}", {", ".join(operands)});'
