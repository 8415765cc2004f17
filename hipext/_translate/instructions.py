"""Giving NVIDIA's results to the instructions that LLVM leaves undefined, and for which clang has no flag.

This edits the IR of a device pass before any optimisation. There each operator of the source is still one line.
"""

import re

# These were written for AMD's GPUs, or give NVIDIA's results by themselves.
_LIBRARY = re.compile(rb"[^@]*@(__ocml|__ockl|_ZZ?NK?(6hipext|7rocprim))")
_SHIFT = re.compile(rb" = (shl|lshr|ashr) (?:nuw |nsw |exact )*i(32|64) ([^\s,]+), ([^\s,]+)(?=,|\n|\Z)")
_CONVERSION = re.compile(
    rb" = (?:tail )?call i(8|16|32|64) @llvm\.fpto([su])i\.sat\.i\d+\.f(32|64)\(\w+ ([^\s,()]+)\)(?: #\d+)?"
)
_BOOL = re.compile(
    rb"(%\w+) = load (?:volatile )?i8,[^\n]*(, !range !\d+)([^\n]*\n  %\w+) = trunc (?:nuw )?i8 \1 to i1"
)

# PTX takes the smaller of a shift's count and the type's width. AMD's GPUs take the count's low bits.
_LOGICAL = """\
  %fits = icmp ult i{bits} %count, {bits}
  %shifted = {operation} i{bits} %value, %count
  %result = select i1 %fits, i{bits} %shifted, i{bits} 0
"""
_ARITHMETIC = """\
  %fits = icmp ult i{bits} %count, {bits}
  %clamped = select i1 %fits, i{bits} %count, i{bits} {most}
  %result = ashr i{bits} %value, %clamped
"""


def _function(name: str, bits: int, parameters: str, body: str) -> str:
    return f"define internal i{bits} @{name}({parameters}) alwaysinline nounwind {{\n{body}  ret i{bits} %result\n}}\n"


class _Module:
    def __init__(self) -> None:
        self.functions: dict[str, str] = {}
        self.intrinsics: dict[str, str] = {}

    def shift(self, found: re.Match[bytes]) -> bytes:
        operation, width, value, count = (part.decode() for part in found.groups())
        bits = int(width)
        if count.isdigit() and int(count) < bits:
            return found[0]
        name = f"hipext.{operation}.i{bits}"
        body = (_ARITHMETIC if operation == "ashr" else _LOGICAL).format(operation=operation, bits=bits, most=bits - 1)
        self.functions[name] = _function(name, bits, f"i{bits} %value, i{bits} %count", body)
        return f" = call i{bits} @{name}(i{bits} {value}, i{bits} {count})".encode()

    def conversion(self, found: re.Match[bytes]) -> bytes:
        """nvcc converts to at least 32 bits. If either side has 64, NaN becomes the highest bit alone."""
        width, sign, float_bits, value = (part.decode() for part in found.groups())
        bits, wide, source = int(width), max(int(width), 32), "float" if float_bits == "32" else "double"
        if bits == 32 and source == "float":
            return found[0]
        name, intrinsic = f"hipext.fpto{sign}i.i{bits}.f{float_bits}", f"llvm.fpto{sign}i.sat.i{wide}.f{float_bits}"
        of_nan = -(1 << wide - 1) if wide == 64 or source == "double" else 0
        body = (
            f"  %number = call i{wide} @{intrinsic}({source} %value)\n"
            f"  %is_nan = fcmp uno {source} %value, 0.0\n"
            f"  %wide = select i1 %is_nan, i{wide} {of_nan}, i{wide} %number\n"
            f"  %result = {'trunc' if bits < wide else 'bitcast'} i{wide} %wide to i{bits}\n"
        )
        self.functions[name] = _function(name, bits, f"{source} %value", body)
        self.intrinsics[intrinsic] = f"declare i{wide} @{intrinsic}({source})\n"
        return f" = call i{bits} @{name}({source} {value})".encode()


def _any_byte_is_true(found: re.Match[bytes]) -> bytes:
    load = found.string[found.start() : found.start(2)]
    return b"%s%s = icmp ne i8 %s, 0" % (load, found[3], found[1])


def with_nvidias_results(ir: bytes) -> bytes:
    module = _Module()
    start, *functions = ir.split(b"\ndefine ")
    for index, text in enumerate(functions):
        if not _LIBRARY.match(text):
            # What follows the function, such as a string of the debug information, is no code.
            body, end, rest = text.partition(b"\n}\n")
            body = _CONVERSION.sub(module.conversion, _SHIFT.sub(module.shift, body))
            functions[index] = (_BOOL.sub(_any_byte_is_true, body) if b"!range" in body else body) + end + rest
    declarations = [line for name, line in module.intrinsics.items() if f"@{name}(".encode() not in ir]
    return b"\ndefine ".join([start, *functions]) + "".join([*declarations, *module.functions.values()]).encode()
