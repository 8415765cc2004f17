"""Edits for what nvcc takes and clang does not, where only the compiler can know that one is needed.

Each answers one of clang's errors in the translated copy, and keeps every line's number.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hipext._sources.outline import outline_of
from hipext._sources.text import Text, blanked
from hipext._translate.edits import Edit


class Location(NamedTuple):
    path: str
    offset: int


class Diagnostic(NamedTuple):
    message: str
    locations: list[Location]
    """Where it points, and then the places in the macros that were expanded there."""
    notes: list["Diagnostic"]


class Files(NamedTuple):
    own: Mapping[str, Text]
    """The copies that the failed compile could read."""
    text_of: Callable[[str], Text]
    """Of any file."""


Repair = tuple[str, Edit]

_NAME = re.compile(r"\w+")
# Between overloads that are otherwise equal, clang takes one with this mark.
_OUTRANKS = '__attribute__((enable_if(true, ""))) '
_CANNOT_OVERLOAD = re.compile(r"(.+) function '(.+)' cannot overload (.+) function '")
_CLASH = re.compile(
    r"(?:redefinition of|static declaration of|inline declaration of|conflicting types for) '"
    r"|' cannot overload|functions that differ only in their return type"
)
_AMBIGUOUS = re.compile(r"(?:call to|use of overloaded operator) '.+' is ambiguous")
_FUNCTION_NAME = re.compile(r"(?:operator\s*[^\s\w(]+|\w+)(?=\s*\()")
# The `=` of a template's default argument has a `>` after it.
_ASSIGNED = re.compile(r"=[^>]*\Z")
_MISSING_TEMPLATE = re.compile(
    r"(?:use 'template' keyword to treat|missing 'template' keyword prior to dependent template name) '[^']*?(\w+)'"
    r"|reference to (?:non-static member function must be called|overloaded function could not be resolved)"
)
_LONE_ZERO = re.compile(r"0(?:\.0*)?[fF]?(?=\s*\})")
_SHIFT = re.compile(r"(<<|>>)=?(?![= ]*__hipext_clamp)")
_VARIABLE = re.compile(r"\s*(\w+)\s*(?:\[[^;]*?\]\s*)*([,;])")


def _statements(text: Text) -> str:
    return blanked(text.code, [(one.start, one.end) for one in text.directives])


def _spelled_at(diagnostic: Diagnostic, name: str, files: Files) -> Location | None:
    """The place in the project's own files where that name is written."""
    start = re.split(r"(?<=\w)\b", name)[0]
    places = (one for one in diagnostic.locations if one.path in files.own)
    return next((one for one in places if files.own[one.path].code.startswith(start, one.offset)), None)


def _start_of_statement(code: str, offset: int) -> int:
    return max(code.rfind(mark, 0, offset) for mark in ";{}") + 1


def _start_of_qualified_name(code: str, offset: int) -> int:
    while (before := code[:offset].rstrip()).endswith("::"):
        before, depth = before[:-2].rstrip(), 0
        while before.endswith(">") or (before and depth):
            depth += {">": 1, "<": -1}.get(before[-1], 0)
            before = before[:-1]
        name = re.search(r"\w*\s*\Z", before[-200:])
        offset = len(before) - len(name[0] if name else "")
    return offset


def _marked(place: Location | None, mark: str, files: Files) -> Iterator[Repair]:
    """Nothing for a function that has the mark, so that an error which it does not cure ends the build."""
    if place:
        code = files.own[place.path].code
        start = _start_of_qualified_name(code, place.offset)
        if mark not in code[_start_of_statement(code, start) : start]:
            yield place.path, Edit(start, start, mark)


def _space(*names: str) -> str:
    """Unlike `__device__`, this needs no header."""
    return f"__attribute__(({', '.join(names)})) "


def join_execution_spaces(error: Diagnostic, files: Files) -> Iterator[Repair]:
    """nvcc gives a function the `__device__` of any of its declarations. To clang they are different functions."""
    if (found := _CANNOT_OVERLOAD.match(error.message)) and error.notes:
        places = [_spelled_at(one, found[2], files) for one in (error, error.notes[0])]
        mark = _space("global") if "__global__" in (found[1], found[3]) else _space("host", "device")
        for place, space in zip(places, (found[1], found[3]), strict=True):
            if all(places) and space in ("__host__", "__device__"):
                yield from _marked(place, mark, files)
    elif found := re.match(r"out-of-line definition of '(.+?)' does not match any declaration", error.message):
        both = [error, *(note for note in error.notes if note.message == "member declaration nearly matches")][:2]
        edits = [edit for one in both for edit in _marked(_spelled_at(one, found[1], files), _space("device"), files)]
        yield from edits[:1]
    elif found := re.match(r"undefined hidden symbol: [^(]*?(\w+)(?:<.*>)?\(", error.message):
        for path, text in files.own.items():
            for function in outline_of(code := _statements(text)).functions if found[1] in text.code else ():
                if function.name == found[1] and not re.search(r"device|DEVICE|__host__|__global__", function.head):
                    *_, name = re.finditer(rf"\b{found[1]}\s*[<(]", code[: function.body[0]])
                    yield from _marked(Location(path, name.start()), _space("device"), files)


def let_the_host_construct(error: Diagnostic, files: Files) -> Iterator[Repair]:
    """hipCUB makes the zero of a sum on the host. nvcc builds that call of CUB's with a `__device__` constructor."""
    if error.locations and error.locations[0].path not in files.own:
        for note in error.notes:
            if note.message == "candidate constructor not viable: call to __device__ function from __host__ function":
                place = next((one for one in note.locations if one.path in files.own), None)
                yield from _marked(place, _space("host", "device"), files)


def let_the_device_call(error: Diagnostic, files: Files) -> Iterator[Repair]:
    """nvcc builds a `__host__ __device__` function that calls a plain one, as `max` does in glm 1.0."""
    if found := re.fullmatch(r"reference to __host__ function '(.+)' in __host__ __device__ function", error.message):
        for note in (note for note in error.notes if note.message.endswith("declared here")):
            yield from _marked(_spelled_at(note, found[1], files), _space("host", "device"), files)


def _outranking(function: Diagnostic, files: Files) -> Iterator[Repair]:
    for path, offset in function.locations:
        if path in files.own and (found := _FUNCTION_NAME.match(files.own[path].code, offset)):
            yield from _marked(Location(path, offset), _OUTRANKS, files)
            # Without the mark, another declaration of it would stand for another function.
            for place in _declarations_of(found[0], files):
                yield from _marked(place, _OUTRANKS, files)
            return


def _declarations_of(name: str, files: Files) -> Iterator[Location]:
    """Outside classes."""
    for path, text in files.own.items():
        if name in text.code:
            outline = outline_of(code := _statements(text))
            for found in re.finditer(rf"(?<=[\w*&>])\s*\b({re.escape(name)})\s*\(", code):
                start = found.start(1)
                is_a_call = outline.function_at(start) or _ASSIGNED.search(
                    code, _start_of_statement(code, start), start
                )
                if not is_a_call and not outline.is_in_a_class(start):
                    yield Location(path, start)


def outrank_hips_function(error: Diagnostic, files: Files) -> Iterator[Repair]:
    """The project has a function that CUDA lacks and HIP has. It becomes one more overload, and the preferred one."""
    others = [one for one in error.notes if one.message.startswith(("previous", "candidate func")) and one.locations]
    own = [one for one in others if one.locations[0].path in files.own]
    if _CLASH.search(error.message) and others and not own:
        yield from _outranking(error, files)
    elif _AMBIGUOUS.match(error.message) and len(own) == 1 < len(others):
        yield from _outranking(own[0], files)


def add_template_keyword(error: Diagnostic, files: Files) -> Iterator[Repair]:
    if not (found := _MISSING_TEMPLATE.match(error.message)):
        return
    targets = [note.locations[0] for note in error.notes if "possible target" in note.message and note.locations]
    declared = [_NAME.match(files.text_of(one.path).code, one.offset) for one in targets]
    if not (name := found[1] or next((one[0] for one in declared if one), "")):
        return
    use = re.compile(rf"(?:\.|->|::)\s*({name})\s*<")
    for path, offset in error.locations:
        if path in files.own:
            code = files.own[path].code
            end = re.compile(r";|\n[ \t]*#|\Z").search(code, offset)
            start = len(code[:offset].rstrip()) - len("->")
            for one in use.finditer(code, start, end.start() if end else offset):
                yield path, Edit(one.start(1), one.start(1), "template ")


def add_typename_keyword(error: Diagnostic, files: Files) -> Iterator[Repair]:
    if found := re.match(r"missing 'typename' prior to dependent type name '(.+)'", error.message):
        yield from _marked(_spelled_at(error, found[1], files), "typename ", files)


def drop_stray_unroll(error: Diagnostic, files: Files) -> Iterator[Repair]:
    """nvcc ignores one that no loop follows, or whose count it cannot use."""
    for path, offset in error.locations[:1]:
        text = files.own.get(path)
        for pragma in text.directives if text and "unroll" in text.code else ():
            if text and pragma.kind == "pragma" and re.match(r"\s*(no)?unroll\b", pragma.rest):
                is_before = pragma.start <= offset and not text.code[pragma.end : offset].strip()
                if is_before and (offset < pragma.end or error.message.startswith("expected")):
                    yield path, Edit(pragma.start, pragma.end, "\n" * text.raw.count("\n", pragma.start, pragma.end))


def leave_shared_memory_unset(error: Diagnostic, files: Files) -> Iterator[Repair]:
    """nvcc runs no constructor for a `__shared__` variable. Nor does clang for the member of a union."""
    if not error.message.startswith("initialization is not supported for __shared__") or not error.locations:
        return
    path, offset = error.locations[0]
    code = _statements(files.own[path]) if path in files.own else ""
    head = code[_start_of_statement(code, offset) : offset]
    start, names, end = offset - len(head.lstrip()), [], offset
    while (variable := _VARIABLE.match(code, end)) and not code.endswith(";", offset, end):
        names.append(variable[1])
        end = variable.end()
    # For a later variable of the same declaration, all is done with the first.
    if "__shared__" not in head or head.rstrip().endswith(",") or not code.endswith(";", offset, end):
        return
    union, room = f"__hipext_Shared_{names[0]}", f"__hipext_shared_{names[0]}"
    opening = f"static __shared__ union {union} {{ __device__ {union}() {{}} __device__ ~{union}() {{}} "
    # They are static, since a lambda would otherwise capture a copy.
    references = "".join(f" static constexpr auto& {name} = {room}.{name};" for name in names)
    yield path, Edit(start, start, opening)
    for word in re.compile(r"\b(__shared__|__device__|static)\b").finditer(code, start, offset):
        yield path, Edit(*word.span(), "")
    yield path, Edit(end, end, f" }} {room};{references}")


def define_sized_shared_memory(error: Diagnostic, files: Files) -> Iterator[Repair]:
    """For nvcc, an `extern __shared__` variable with a size is a definition, and no dynamic shared memory."""
    if re.match(r"__shared__ variable '\w+' cannot be 'extern'", error.message):
        for path, offset in (one for one in error.locations if one.path in files.own):
            code = files.own[path].code
            start, end = code.rfind("\n", 0, offset) + 1, code.find(";", offset)
            for word in re.compile(r"\bextern\b").finditer(code, max(start, _start_of_statement(code, offset)), end):
                yield path, Edit(*word.span(), "")


def zero_vectors_with_braces(error: Diagnostic, files: Files) -> Iterator[Repair]:
    """CUDA's `float4` is a plain structure, so `{0}` may fill an array of them, or a structure that holds one."""
    if re.match(r"no viable conversion from '(int|float|double)' to .*HIP_vector_type", error.message):
        for path, offset in error.locations[:1]:
            code = files.own[path].code if path in files.own else ""
            if (zero := _LONE_ZERO.match(code, offset)) and code[:offset].rstrip().endswith("{"):
                yield path, Edit(*zero.span(), "{}")


def clamp_constant_shift(error: Diagnostic, files: Files) -> Iterator[Repair]:
    """For nvcc, `1u << 32` is zero. The mark, which `compat/shifts.h` defines, leaves both operands where they are."""
    # In a constant expression, a note says it.
    for said in (one for one in (error, *error.notes) if re.match(r"shift count (\d+ )?>= width of type", one.message)):
        for path, offset in (one for one in said.locations if one.path in files.own):
            if found := _SHIFT.match(files.own[path].code, offset):
                mark = "+" if found[0].endswith("=") else found[0]
                yield path, Edit(found.end(), found.end(), f" __hipext_clamp {mark} ")


_REPAIRS = (
    clamp_constant_shift,
    zero_vectors_with_braces,
    join_execution_spaces,
    let_the_host_construct,
    let_the_device_call,
    outrank_hips_function,
    add_template_keyword,
    add_typename_keyword,
    drop_stray_unroll,
    leave_shared_memory_unset,
    define_sized_shared_memory,
)


def repairs_for(errors: Sequence[Diagnostic], files: Files) -> dict[str, list[Edit]]:
    """For each file, in order."""
    found: dict[str, set[Edit]] = {}
    for path, edit in (one for error in errors for repair in _REPAIRS for one in repair(error, files)):
        found.setdefault(path, set()).add(edit)
    return {path: sorted(edits) for path, edits in found.items()}
