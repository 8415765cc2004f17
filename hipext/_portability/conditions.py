"""The preprocessor's conditions, as far as they can be told without a compiler."""

import ast
import operator
import re
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

ROCM_MACROS = re.compile(r"USE_ROCM|__HIP_PLATFORM_AMD__|__HIPCC__|__HIP__|__HIP_DEVICE_COMPILE__|HIPEXT_ROCM")
NVIDIA_LEVEL = re.compile(r"__CUDA_ARCH\w*|CUDA(?:RT)?_VERSION|__CUDACC_VER_\w+")
_UNDEFINED = re.compile(
    r"__NVCC__|__CUDACC_RTC__|__HIP_PLATFORM_(NVIDIA|NVCC|HCC)__|HIPEXT_(CUDA|CPU|HAS_SM_\w+)|_MSC_VER|_WIN(32|64)"
)
_HIPIFIED = ("__CUDACC__", "USE_CUDA")
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
}
_WORD = re.compile(r"\b[A-Za-z_]\w*")
_DEFINED = re.compile(r"\bdefined\s*(?:\(\s*(\w+)\s*\)|(\w+))")


class Macro(NamedTuple):
    """`None` is unknown."""

    is_defined: bool | None
    value: int | None
    tells: str = ""
    """What it follows from: `rocm` for a test of the vendor, `level` for NVIDIA's architecture or toolkit version."""


_UNKNOWN = Macro(None, None)


class Macros:
    """ROCm's own macros, those of the flags, and those that the project derives from them."""

    def __init__(self, defines: Iterable[str] = ()) -> None:
        self._given = {}
        for define in defines:
            name, _, value = define.partition("=")
            self._given[name] = Macro(True, self._number(value or "1"), "level" if NVIDIA_LEVEL.fullmatch(name) else "")
        self.own: dict[str, Macro] = {}

    @staticmethod
    def _number(text: str) -> int | None:
        return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else None

    def __getitem__(self, name: str) -> Macro:
        if known := self.own.get(name) or self._given.get(name):
            return known
        if ROCM_MACROS.fullmatch(name):
            return Macro(True, 1, "rocm")
        if NVIDIA_LEVEL.fullmatch(name):
            return Macro(False, 0, "level")
        if name in _HIPIFIED or name == "__cplusplus":
            return Macro(True, 1 if name in _HIPIFIED else None)
        return Macro(False, 0) if _UNDEFINED.fullmatch(name) else _UNKNOWN

    def tells(self, expression: str) -> str:
        kinds = {self[word].tells for word in _WORD.findall(expression)}
        return next((kind for kind in ("rocm", "level") if kind in kinds), "")

    def value(self, expression: str) -> int | None:
        # `~` has the precedence in Python that `!` has in C.
        python = _DEFINED.sub(lambda found: f" defined({found[1] or found[2]}) ", expression.replace("\\\n", " "))
        python = re.sub(r"!(?!=)", "~", re.sub(r"\b(\d+)[uUlL]+\b", r"\1", python))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # About C that is doubtful as Python.
                tree = ast.parse(f"({python.replace('&&', ' and ').replace('||', ' or ')})", mode="eval")
            return self._value(tree.body)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None

    def holds(self, directive: str, condition: str) -> bool | None:
        if directive == "else":
            return True
        if directive.endswith("def"):
            is_defined = self[condition.strip()].is_defined
            return None if is_defined is None else is_defined != directive.endswith("ndef")
        return None if (value := self.value(condition)) is None else bool(value)

    def _value(self, node: ast.expr) -> int | None:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name):
                return self[name].value
            case ast.Call(ast.Name("defined"), [ast.Name(name)]):
                return self[name].is_defined
            case ast.UnaryOp(ast.Invert(), operand):
                return None if (value := self._value(operand)) is None else not value
            case ast.BoolOp(kind, operands):
                values, decisive = list(map(self._value, operands)), isinstance(kind, ast.Or)
                if any(value is not None and bool(value) == decisive for value in values):
                    return decisive
                return None if None in values else not decisive
            case ast.Compare(left, [sign], [right]) | ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                sides = [self._value(left), self._value(right)]
                return None if None in sides else int(_OPERATORS[type(sign)](*sides))
        return None
