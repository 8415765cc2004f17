"""HIP's header of `float2` and its like, without the operators that would beat a package's own.

CUDA's vector types have no operators. HIP's are templates that match any operand exactly, and no macro leaves them out.
So the compiler reads an edited copy of the header, in which `compat/vectors.h` puts them back with the lowest rank.
"""

import re

from hipext._sources.text import Text

HEADER = "hip/amd_detail/amd_hip_vector_types.h"

_CLASS = re.compile(r"\bstruct\s+HIP_vector_type\s*:\s*public\s+HIP_vector_base<(\w+),\s*(\w+)>\s*\{")
_OPERATOR = re.compile(r"\boperator\s*(?:\+\+|--|[=!]=|~|(?:[-+*/%&|^]|<<|>>)=?)\s*\(")
# A brace within a line belongs to a template's parameters or to a temporary.
_DEFINITION = re.compile(r"(?:(?![;{}][ \t]*\n).)*.[ \t]*\n", re.DOTALL)
_ALL_BUT_DIRECTIVES = re.compile(r"^(?![ \t]*#).+", re.MULTILINE)
# In `make_float2`. The constructor from a list would make the header slower.
_FULL_LIST = re.compile(r"\btype r\{(x[, yzw]*)\}")


def _without_operators(code: str) -> str:
    kept, depth = [], 0
    for piece in _DEFINITION.findall(code + ";\n"):
        if depth or _OPERATOR.search(piece):
            depth += piece.count("{") - piece.count("}")
            kept.append(_ALL_BUT_DIRECTIVES.sub("", piece))
        else:
            kept.append(piece)
    return "".join(kept).removesuffix(";\n")


def _with_cudas_alignment(code: str) -> str:
    """`double4` is aligned to 16 bytes in CUDA and to 32 in HIP, which moves the members of a structure."""
    code = code.replace(
        "Native_vec_ = __NATIVE_VECTOR__(4, T)", "Native_vec_ HIPEXT_ALIGNED_4(T) = __NATIVE_VECTOR__(4, T)"
    )
    return re.sub(
        r"alignas\((?:hip_impl::next_pot\(4 \* sizeof\(T\)\)|4 \* sizeof\(T\))\)", "HIPEXT_ALIGNED_4(T)", code
    )


def with_last_resort_operators(header: Text) -> str | None:
    """`None` for a header of another build than those of HIP 6 and 7."""
    code = header.without_comments
    if not (found := _CLASS.search(code)):
        return None
    rest = _FULL_LIST.sub(r"type r(\1)", _without_operators(code[found.end() :]))
    edited = f"{_with_cudas_alignment(header.raw[: found.end()])} HIPEXT_VECTOR_MEMBERS({found[1]}, {found[2]}){rest}"
    original = f"#if __cplusplus < 201703L\n#include_next <{HEADER}>\n"
    return f"{original}#else\n#include <hipext/compat/vectors.h>\n{edited}\n#endif\n"
