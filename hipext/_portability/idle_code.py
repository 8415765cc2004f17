"""Functions whose work is under a condition that only NVIDIA's compiler meets. They build, and compute nothing."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise

from hipext._portability.conditions import NVIDIA_LEVEL
from hipext._portability.places import Place
from hipext._portability.source import Branch, Source
from hipext._sources.outline import Function, outline_of
from hipext._sources.text import Directive, Span, Text, arguments, blanked

_CONTROL = re.compile(r"\s*(?:(?:else|do)\b|(?:if(?:\s+constexpr)?|for|while|switch)\s*(?=\())")
_HARMLESS = re.compile(
    r"|break|continue|\(\s*void\s*\).*|(?:using|typedef)\b.*"
    r"|(?:\w*(?i:assert|unreachable|not_?implemented|unused)\w*|printf|__trap|__builtin_trap|abort)\s*\(.*"
    r"|__syncthreads\s*\(.*|(?:[A-Z_]+_)?CHECK(?:_[A-Z_]+)?\s*\([^()]*(?:<|[^-]>|[=!]=)[^()]*\)"
    r"|return\b\s*(?:true|false|nullptr|-?\d[\w.]*|[\w:]+\s*\((?:\s*0[\d.fF]*\s*,?)+\))?",
    re.DOTALL,
)
_DECLARATION = re.compile(r"(?!return\b)(?:[A-Za-z_][\w:]*(?:<[^;]{0,200}>)?[\s*&]+)+\w+\s*(?:[=\[,].*)?", re.DOTALL)
# With these, the waits for copies that are themselves left out, and for lanes that run in step anyway.
_HINT = re.compile(
    r"prefetch(\w*\s*[(<]|u?\.)|\"trap\b|griddepcontrol|GridDependency|ProgrammaticLaunch|nanosleep|setmaxnreg"
    r"|(cp[._]async|pipeline)[._](commit|wait|fence)|__syncwarp|__activemask|\.sync\(\)|fence\.proxy"
    r"|__builtin_assume|dependent_grids"
)
_STATEMENT = re.compile(r"[^;{}]+")
# After these, the rest of the function is the other branch.
_SHORTCUT = re.compile(r"\b(?:return|continue)\b[^;]*;[\s}]*\Z")
_BEFORE_THE_OTHER_BRANCH = re.compile(r"\belse[\s{]*\Z")
_BARRIER = re.compile(r"\s*(?:__syncthreads\(\)|[\w:]*(?i:block|cta|grid)\w*(?:\(\))?\.sync\(\))\s*;\s*")
_COOPERATES = re.compile(r"\b(?:atomic[A-Z]\w*|__(?:shfl|ballot|reduce|sync|threadfence)\w*|threadIdx|blockIdx)\b")
_STORE = re.compile(r"\batomic[A-Z]|<<<|(?:\]|[;{)]\s*\*\s*\w+|^\s*\*\s*\w+|->\s*\w+)\s*[-+*/|&^]?=(?!=)|[-+*/|&^]=")
_MACRO = re.compile(r"#[ \t]*define[ \t]+(\w+)(?:\([^()]*\))?((?:.*\\\n)*.*)")
_EMPTY = re.compile(r"(?:[\s\\;(){}0]|\b(?:do|while|void|false)\b)*")
_THREADED = re.compile(r"\b(?:atomic[A-Z]|threadIdx)")


def _statements(body: str) -> Iterator[tuple[str, bool]]:
    """Each without the `if` or the loop before it, and whether it always runs."""
    position, depth, is_conditional = 0, 0, False
    while position < len(body):
        if control := _CONTROL.match(body, position):
            head = arguments(body.replace(";", ","), control.end()) if body.startswith("(", control.end()) else []
            position, is_conditional = head[-1][1] + 1 if head else control.end(), True
            continue
        end = re.compile(r"[;{}]|\Z").search(body, position)
        assert end
        yield body[position : end.start()].strip(), not depth and not is_conditional
        depth += {"{": 1, "}": -1}.get(end[0], 0)
        position, is_conditional = end.end(), False


def _does_nothing(body: str, skipped: str = "") -> bool:
    """`skipped` is the code that NVIDIA's compiler would add."""
    for statement, always_runs in _statements(body):
        returned = re.fullmatch(r"return\s+([A-Za-z_]\w*)", statement)
        if returned and returned[1] not in ("true", "false", "nullptr"):
            # A result that the skipped code would have set is no result.
            if not re.search(rf"\b{returned[1]}\b[\w.\[\]]*\s*[-+*/|&]?=(?!=)|\(\s*{returned[1]}\s*\)\s*[:,]", skipped):
                return False
        elif not _HARMLESS.fullmatch(statement) and (not _DECLARATION.fullmatch(statement) or "atomic" in statement):
            return False
        if always_runs and statement.startswith("return"):
            break
    return True


def _skipped_code(source: Source, branches: list[Branch], without: Sequence[Span] = ()) -> str:
    code = blanked(source.whole.code, without) if without else source.whole.code
    text = Text("\n".join(code[slice(*branch.body)] for branch in branches))
    return blanked(text.raw, [(one.start, one.end) for one in text.directives])


def _without_hints(source: Source, branches: list[Branch]) -> str:
    """A hint may stand in a string of PTX, which the code does not show."""
    statements = (found for branch in branches for found in _STATEMENT.finditer(source.whole.code, *branch.body))
    hints = [one.span() for one in statements if _HINT.search(source.whole.without_comments, *one.span())]
    return _skipped_code(source, branches, without=hints)


def _is_idle(source: Source, function: Function, skipped: list[Branch]) -> bool:
    body, missed = source.statements[slice(*function.body)], _skipped_code(source, skipped)
    if skipped and _does_nothing(_without_hints(source, skipped)):
        return False
    # `#ifdef __CUDA_ARCH__` may part the threads' way from the host's, which then runs on the GPU.
    if "__device__" in function.head and _COOPERATES.search(missed) and not _COOPERATES.search(body):
        return True
    return _does_nothing(body, missed) and (not skipped or not _does_nothing(missed))


def _place(source: Source, branch: Branch, function: Function) -> Place:
    level = NVIDIA_LEVEL.search(source.whole.code, branch.opening.start, branch.opening.end)
    return Place(source, branch.opening.start, level.start() if level else branch.opening.start, function.name, True)


def _has_effect(code: str) -> bool:
    return bool(_STORE.search(code)) or "__syncthreads" in code


def _idle_macros(source: Source, guards: list[Branch]) -> Iterator[Place]:
    """Those that become empty, or that `#ifdef __CUDA_ARCH__` gives their meaning for the host."""
    on_nvidia = {
        (branch.opening, found[1]): found[2]
        for branch in guards
        if branch.is_taken is False
        for found in _MACRO.finditer(source.whole.code, *branch.body)
    }
    for branch in (branch for branch in guards if on_nvidia and branch.is_taken is not False):
        parts_off_the_host = re.fullmatch(r"[\s!(]*(defined)?[\s(]*__CUDA_ARCH__[\s)]*", branch.opening.rest)
        for found in _MACRO.finditer(source.code, *branch.body):
            missed = on_nvidia.get((branch.opening, found[1]), "")
            is_for_the_cpu = parts_off_the_host and _THREADED.search(missed) and not _COOPERATES.search(found[2])
            if is_for_the_cpu or (_has_effect(missed) and _EMPTY.fullmatch(found[2])):
                yield Place(source, branch.opening.start, branch.opening.start, found[1], True)


def _stubs(source: Source, branch: Branch, skipped: list[Branch]) -> Iterator[Function]:
    """Where a whole function is for NVIDIA's newer GPUs, and the rest get one that does nothing."""
    if not (functions := source.outline.functions_in(branch.body)):
        return
    missed = _skipped_code(source, skipped)
    called = set(re.findall(r"\b(\w+)\s*\(", missed))
    with_effects = {one.name for one in outline_of(missed).functions if _has_effect(missed[slice(*one.body)])}
    for stub in functions:
        body = source.statements[slice(*stub.body)]
        if stub.is_kernel:
            is_stub = _does_nothing(body) and stub.name in called
        else:
            is_stub = bool(_EMPTY.fullmatch(body)) and stub.name in with_effects
        if is_stub:
            yield stub


def _idle_functions(source: Source) -> Iterator[Place]:
    guards = [branch for branch in source.branches if branch.tells == "level"]
    yield from _idle_macros(source, guards)
    within: dict[Function, list[Branch]] = {}
    for branch in guards:
        if function := source.outline.function_at(branch.directive.start):
            within.setdefault(function, []).append(branch)
    for function, branches in within.items():
        own = [branch for branch in branches if branch.is_taken is False]
        leaves = any(re.search(r"\breturn\b", source.code[slice(*b.body)]) for b in branches if b.is_taken)
        if (own or leaves) and _is_idle(source, function, own):
            yield _place(source, branches[0], function)
    skipped: dict[Directive, list[Branch]] = {}
    for branch in (branch for branch in guards if branch.is_taken is False):
        skipped.setdefault(branch.opening, []).append(branch)
    for branch in guards:
        yield from (_place(source, branch, stub) for stub in _stubs(source, branch, skipped.get(branch.opening, [])))


def _is_work(source: Source, branch: Branch, function: Function, *, is_port: bool) -> bool:
    """On the host much is an option for a newer toolkit. So only a store counts there, and in a port nothing."""
    code, rest = _without_hints(source, [branch]), source.statements[branch.body[1] : function.body[1]]
    if _BARRIER.fullmatch(_skipped_code(source, [branch])):  # Beside other statements, it may be there for those.
        return True
    if _BEFORE_THE_OTHER_BRANCH.search(code) or (_SHORTCUT.search(code) and not _EMPTY.fullmatch(rest)):
        return False
    if function.is_kernel or "__CUDA_ARCH" in branch.opening.rest:
        return not _does_nothing(code)
    return not is_port and bool(_STORE.search(code))


def _leaves_work_undone(source: Source, branch: Branch, function: Function) -> bool:
    """As `#if __CUDA_ARCH__ < 700` does with a bare `return`."""
    before, own, after = (
        source.statements[start:end] for start, end in pairwise([function.body[0], *branch.body, function.body[1]])
    )
    always_runs = before.count("{") == before.count("}") and before.rstrip().endswith((";", "}"))
    return always_runs and own.split() == ["return;"] and not _does_nothing(after)


def _dropped_work(source: Source, *, is_port: bool) -> Iterator[Place]:
    """Conditions with nothing in their place, without which a function computes or writes less."""
    conditionals: dict[Directive, list[Branch]] = {}
    for branch in source.branches:
        conditionals.setdefault(branch.opening, []).append(branch)
    dropped, replaced = [], set()
    for opening, branches in conditionals.items():
        if not (function := source.outline.function_at(opening.start)):
            continue
        taken, asked = [one for one in branches if one.is_taken is not False], {one.tells for one in branches}
        has_work = not _does_nothing(code := _without_hints(source, taken)) or re.search(r"\breturn\s*[^\s;]", code)
        if asked == {"level"} and not has_work:
            dropped += [(branch, function) for branch in branches if branch not in taken]
            yield from (_place(source, one, function) for one in taken if _leaves_work_undone(source, one, function))
        elif (has_work or "return" in code) and len(branches) == 1 and asked != {""}:
            replaced.add(function)  # It has a condition of its own for ROCm, or for older GPUs.
    for branch, function in dropped:
        if function not in replaced and _is_work(source, branch, function, is_port=is_port):
            yield _place(source, branch, function)


def idle_code(source: Source, *, is_port: bool) -> Iterable[Place]:
    places = chain(_dropped_work(source, is_port=is_port), _idle_functions(source))
    return {place.start: place for place in places}.values()
