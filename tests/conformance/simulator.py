"""Runs the optimised LLVM IR that ROCm's clang made for an AMD target on the CPU, with that target's wave size.

So HIP's real headers and device libraries take part. Only the intrinsics in simulator.cpp are fakes.
"""

import ctypes
import os
import re
from pathlib import Path

import numpy as np

from hipext._conformance.suite import BLOCK, MOST_ROWS, THREADS
from tests.support import run

# The passes by which AMD's back end fixes where lanes meet again.
_STRUCTURIZE = (
    "always-inline,globaldce,function(lower-switch,mergereturn,fix-irreducible,unify-loop-exits,structurizecfg)"
)
_PREDICATES = dict(
    enumerate(["oeq", "ogt", "oge", "olt", "ole", "one", "ord", "uno", "ueq", "ugt", "uge", "ult", "ule", "une"], 1)
)
_PREDICATES |= dict(enumerate(["eq", "ne", "ugt", "uge", "ult", "ule", "sgt", "sge", "slt", "sle"], 32))
_FOR_THE_CPU = {
    # Older compilers have a ballot of a comparison, and read the mask of the active lanes as a register.
    r"%(\S+) = .*@llvm\.amdgcn\.([if]cmp)\.i64\.\w+"
    r"\((\w+) (?:noundef )?(\S+), \w+ (?:noundef )?(\S+), i32 (\d+)\).*": lambda found: (
        f"%holds.{found[1]} = {found[2]} {_PREDICATES[int(found[6])]} {found[3]} {found[4]}, {found[5]}\n"
        f"  %{found[1]} = call i64 @amdgcn.ballot.i64(i1 %holds.{found[1]})"
    ),
    r"call (i32|i64) @llvm\.read_register.*": r"call \1 @amdgcn.ballot.\1(i1 true)",
    r"(?m)^declare .*amdgcn\.ballot.*": "",
    r"(call .*@)llvm\.((max|min)num\.|fma\.(v2)?f16)": r"\1\2",
    r"(?m)^(target (triple|datalayout)|@llvm\.(compiler\.)?used).*": "",
    r"\b(amdgpu_kernel|immarg|externally_initialized)\b|syncscope\(\S+\)": "",
    r"@llvm\.amdgcn\.": "@amdgcn.",
    r"(?m)^(attributes #\d+ =).*": r"\1 { nounwind }",
}
_DECLARATIONS = """
declare void @reach_block(i32)
declare i32 @amdgcn.ballot.i32(i1)
declare i64 @amdgcn.ballot.i64(i1)
"""
# AMD's minimum and maximum put -0 below +0, which LLVM's leave open.
_EXTREME = """
define internal {0} @{1}num.{2}({0} %a, {0} %b) {{
  %either = call {0} @llvm.{1}num.{2}({0} %a, {0} %b)
  %equal = fcmp oeq {0} %a, %b
  %negated.a = fneg {0} %a
  %negated.b = fneg {0} %b
  %sum = fadd {0} %{3}a, %{3}b
  %negated.sum = fneg {0} %sum
  %signed = call {0} @llvm.copysign.{2}({0} %a, {0} %{3}sum)
  %result = select {4} %equal, {0} %signed, {0} %either
  ret {0} %result
}}
"""
# A multiply-add of halves is rounded once. For the CPU, LLVM would round it to `float` first.
_MULTIPLY_ADD = """
define internal {0} @fma.{2}({0} %a, {0} %b, {0} %c) {{
  %wide.a = fpext {0} %a to {1}
  %wide.b = fpext {0} %b to {1}
  %wide.c = fpext {0} %c to {1}
  %product = fmul {1} %wide.a, %wide.b
  %sum = fadd {1} %product, %wide.c
  %result = fptrunc {1} %sum to {0}
  ret {0} %result
}}
"""
_MULTIPLY_ADDS = _MULTIPLY_ADD.format("half", "double", "f16") + _MULTIPLY_ADD.format(
    "<2 x half>", "<2 x double>", "v2f16"
)
_FLOATS = {"f16": "half", "f32": "float", "f64": "double", "v2f16": "<2 x half>", "v2f32": "<2 x float>"}
_EXTREMES = "".join(
    _EXTREME.format(kind, extreme, suffix, prefix, "<2 x i1>" if "x" in kind else "i1")
    for suffix, kind in _FLOATS.items()
    for extreme, prefix in (("max", ""), ("min", "negated."))
)


def _in_order(successors, entry):
    """Reverse postorder: in structured code, each block comes after all that leads to it but a loop's way back."""
    order, seen, stack = [], {entry}, [(entry, iter(successors[entry]))]
    while stack:
        if (block := next((name for name in stack[-1][1] if name not in seen), None)) is None:
            order.append(stack.pop()[0])
        else:
            seen.add(block)
            stack.append((block, iter(successors[block])))
    return order[::-1]


def _with_block_numbers(kernel):
    head, body = kernel[0].split("\n", 1)
    blocks = {re.match(r"([\w.$-]+):|", text)[1]: text for text in body.split("\n\n")}
    successors = {name: re.findall(r"label %([\w.$-]+)", text) for name, text in blocks.items()}
    for index, name in enumerate(_in_order(successors, next(iter(blocks)))):
        if index:
            call = f"  call void @reach_block(i32 {index})\n"
            blocks[name] = re.sub(r"(?m)^(?=  (?!.* = phi ))", call, blocks[name], count=1)
    return f"{head}\n" + "\n\n".join(blocks.values())


class Simulator:
    def __init__(self, ir, wave_size):
        llvm = Path(os.environ["ROCM_HOME"], "llvm/bin")
        self._wave_size = wave_size
        text = re.sub(r"(?m)^(attributes #\d+ = \{)", r"\1 alwaysinline", ir.read_text().replace(" noinline", ""))
        ir.with_suffix(".inlined").write_text(text)
        text = run(llvm / "opt", "-S", f"-passes={_STRUCTURIZE}", ir.with_suffix(".inlined")).stdout
        text = re.sub(r"(?ms)^define [^\n]*amdgpu_kernel.*?^}", _with_block_numbers, text)
        for pattern, replacement in _FOR_THE_CPU.items():
            text = re.sub(pattern, replacement, text)
        source, library = ir.with_suffix(".cpu.ll"), ir.with_suffix(".so")
        source.write_text(text + _DECLARATIONS + _EXTREMES + _MULTIPLY_ADDS)
        run(
            llvm / "llc",
            "-O0",
            "-mtriple=x86_64-linux-gnu",
            "-relocation-model=pic",
            "-filetype=obj",
            source,
            "-o",
            ir.with_suffix(".o"),
        )
        builtins = run(llvm / "clang", "-rtlib=compiler-rt", "-print-libgcc-file-name").stdout.strip()
        runtime = Path(__file__).with_name("simulator.cpp")
        run(
            "g++",
            "-std=c++17",
            "-shared",
            "-fPIC",
            "-Wl,-z,defs",
            runtime,
            ir.with_suffix(".o"),
            builtins,
            "-o",
            library,
        )
        self._library = ctypes.CDLL(str(library))

    def run(self, program):
        memory = np.zeros((THREADS + 2) * MOST_ROWS, np.uint32)
        pointers = [ctypes.c_void_p(memory[row * MOST_ROWS :].ctypes.data) for row in (0, THREADS, THREADS + 1)]
        self._library.simulate(self._library[program], *pointers, self._wave_size, *BLOCK)
        return memory.tobytes()
