"""Entering finished steps in the record, and checking the prediction against their reports."""

import os
import re
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from hipext._compile.graph import Graph
from hipext._compile.inputs import Inputs
from hipext._compile.ninja_file import Step
from hipext._compile.record import Record
from hipext._compile.reports import compiler_report, linker_report, thin_archive_members
from hipext._sources.scanner import Scanner
from hipext._sources.tree import is_inside
from hipext._system.fingerprints import was_written_since

_NOT_FOUND = re.compile(r"(.+?):\d+:\d+: fatal error: (?:'(.+)' file not found|(.+): No such file or directory)")
_GARBLED_IN_REPORTS = re.compile(r"""[\\$#'"`\s]""")


class Recorder:
    """Make one just before the steps start."""

    def __init__(self, graph: Graph, record: Record, scanner: Scanner, foreign: Sequence[str]) -> None:
        self._graph, self._record, self._scanner, self._foreign = graph, record, scanner, foreign
        self._workspace, self._snapshot = graph.toolchain.workspace, scanner.snapshot
        self._started = time.time_ns()
        self.unrecorded: set[str] = set()
        """The files that were edited while the steps ran."""
        self.has_learned = False
        """Whether some compile has to be done again, now that more is known about what it reads."""

    def prepare(self, steps: Iterable[Step]) -> None:
        for step in steps:
            for path in step.watched:
                self._snapshot.digest(path)
            for suffix in ("", ".d", ".checked", ".empty"):
                (self._workspace.folder / f"{step.output}{suffix}").unlink(missing_ok=True)

    def finished(self, steps: Sequence[Step]) -> None:
        has_changed, entries = cache(self._has_changed), {}
        for step in steps:
            self._snapshot.renew(self._workspace.path_of(step.output))
        for step in steps:
            names = self._compiled(step, step.inputs, has_changed) if step.inputs else self._reported(step)
            if names is None:
                continue
            # Each is asked about, so that all the edited ones are noted.
            edited = [name for name in names if has_changed(self._workspace.path_of(name))]
            if not edited:
                entries[step.output] = (step.key, [*names, *step.objects, step.output])
        self._record.add(entries)
        self._record.save()

    def _has_changed(self, path: str) -> bool:
        """Since the steps started. What read such a file is left out of the record, so that it runs again."""
        if path in self._snapshot.seen:
            has_changed = self._snapshot.has_changed(path)
        else:
            self._snapshot.digest(path)
            has_changed = was_written_since(path, self._started, by_an_installer=is_inside(path, self._foreign))
        if has_changed:
            self.unrecorded.add(path)
        return path in self.unrecorded

    def _reported(self, step: Step) -> list[str] | None:
        report = self._workspace.folder / f"{step.output}.d"
        if not step.objects:
            return (compiler_report(report) if report.is_file() else []) or None
        # Where the linker writes no report, the files that its flags name are still watched.
        names = [*(linker_report(report) if report.is_file() else ()), *step.watched]
        names = [name for name in dict.fromkeys(names) if name not in step.objects and not name.startswith("objects/")]
        return names + [member for name in names for member in thin_archive_members(self._workspace.path_of(name))]

    def _compiled(self, step: Step, inputs: Inputs, has_changed: Callable[[str], bool]) -> list[str] | None:
        names, predicted = self._reported(step), inputs.closure.files
        if names is None:
            return None
        edited = [path for path in predicted if has_changed(path)]
        if edited:
            return None
        if any(map(_GARBLED_IN_REPORTS.search, predicted)):  # The prediction's digest answers for those.
            names = [name for name in names if os.path.exists(self._workspace.path_of(name))]
        reported = {self._workspace.origin_of(name) for name in names}
        own = [*self._graph.commands.layout.roots, *inputs.closure.graph.search.folders]
        surprises = [
            path
            for path in reported - predicted
            if is_inside(path, own) and not is_inside(path, [*self._foreign, self._workspace.folder / "support"])
        ]
        unforeseen = [*surprises, *self._record.learned.get(inputs.source, ())]
        shadowing = self._shadowing_paths(unforeseen, {*surprises, *predicted}, inputs.closure.graph.search.folders)
        found = sorted({*surprises, *filter(os.path.isfile, shadowing)})
        beyond = inputs.closure.graph.closure(found)
        if not (beyond.files <= reported | predicted and beyond.macros <= inputs.closure.macros):
            self._learn(inputs, found)
            return None
        for path in shadowing:
            self._snapshot.digest(path)
        return names + shadowing

    def _shadowing_paths(self, unforeseen: Sequence[str], files: Iterable[str], search: Sequence[str]) -> list[str]:
        """Other places where the compiler could have found the files that only a macro, torch or the system names."""
        if not unforeseen:
            return []
        includers = (path for path in files if self._scanner.scan(path).has_computed_include)
        folders = {*search, *map(os.path.dirname, includers)}
        spellings = {os.path.relpath(path, f) for path in unforeseen for f in folders if is_inside(path, [f])}
        return sorted({os.path.join(folder, name) for name in spellings for folder in folders})

    def _learn(self, inputs: Inputs, paths: Iterable[str]) -> None:
        known = self._record.learned.get(inputs.source, [])
        if new := [path for path in paths if path not in known]:
            self._record.learned[inputs.source] = known + new
            self.has_learned = True

    def failed(self, inputs: Inputs, output: Sequence[str]) -> None:
        """A macro can name a file of any kind, which the staged copy may then lack."""
        for error in filter(None, map(_NOT_FOUND.match, output)):
            beside = os.path.dirname(self._scanner.tree.path_of(error[1]))
            path = self._scanner.resolve(error[2] or error[3], [beside, *inputs.closure.graph.search.folders])
            if path and not os.path.exists(self._workspace.mirror + path):
                self._learn(inputs, [path])
