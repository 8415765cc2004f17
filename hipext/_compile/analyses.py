"""Analysing the extensions of a ROCm build, and acting on the result."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from hipext import _console as console
from hipext._compile.inputs import Inputs
from hipext._errors import HipextError
from hipext._machine.torch_install import release_of
from hipext._plan.build_request import BuildRequest
from hipext._plan.model import ExtensionPlan, Plan
from hipext._portability.analysis import OVERRIDE, Analysis, analyse, listed
from hipext._portability.findings import Compile
from hipext._system.files import digest_of, load_checked, save_checked


def compile_of(inputs: Inputs) -> Compile:
    return Compile(inputs.source, inputs.unit.language, inputs.unit.options, inputs.headers)


def cure_for_unportable(extension: ExtensionPlan, *, can_edit: bool) -> str:
    if can_edit:
        return f'If {extension.name} is for NVIDIA GPUs only, set backends = ["cuda"] on it.'
    return "The package needs a port to ROCm."


def refusal(extension: ExtensionPlan, found: Analysis, request: BuildRequest) -> str | None:
    """Why the extension is not compiled. Blockers come first, since no choice of warps cures them."""
    if found.blockers and not request.settings.allow_unportable:
        cure = cure_for_unportable(extension, can_edit=request.policy.can_edit)
        return (
            f"{extension.name} cannot be built for ROCm as it is:{listed(found.blockers)}\n{cure} "
            f"To compile it all the same, use the {OVERRIDE} setting, as in HIPEXT_ALLOW_UNPORTABLE=1."
        )
    return f"{extension.name} cannot be built: {found.conflict}" if found.conflict else None


def _analysed(inputs: Inputs, found: Analysis) -> Inputs:
    if inputs.unit.language == "device":
        return replace(inputs, is_suspect=bool(found.suspects) and not inputs.closure.files.isdisjoint(found.suspects))
    if inputs.unit.language == "c++" and found.host_lacks_bf16:
        forced = (*inputs.headers.forced_includes, "hip/hip_bf16.h")
        inputs = replace(inputs, headers=replace(inputs.headers, forced_includes=forced))
    return replace(inputs, needs_compat=found.host_needs_compat)


class Analyses:
    """The build folder keeps each analysis for as long as nothing that it read changes."""

    def __init__(self, request: BuildRequest, folder: Path) -> None:
        self._request, self._index = request, folder / "analyses.json"
        self._said: set[str] = set()
        self.of: Mapping[str, Analysis] = {}

    def _read(self, plan: Plan, inputs: Sequence[Inputs]) -> dict[str, Analysis]:
        request, earlier, kept, analyses = self._request, load_checked(self._index) or {}, {}, {}
        root = request.host.tree.root
        for extension in plan.extensions:
            own = [one for one in inputs if one.extension is extension]
            units = [(one.source, one.digest, repr(one.unit)) for one in own]
            key = digest_of(units, extension.macros, extension.warps, repr(request.policy), str(root))
            kept[key] = earlier.get(key) or asdict(analyse(extension, list(map(compile_of, own)), root, request.policy))
            analyses[extension.name] = Analysis(**kept[key])
        if kept != earlier:
            save_checked(self._index, kept)
        return analyses

    def _tell(self, extension: ExtensionPlan, found: Analysis) -> None:
        if message := refusal(extension, found, self._request):
            raise HipextError(message)
        notices = [f"it is built in spite of this:{listed(found.blockers)}"] if found.blockers else []
        for text in (f"{extension.name}: {notice}" for notice in notices + found.notices):
            if text not in self._said:
                self._said.add(text)
                console.notice(text)

    def apply(self, plan: Plan, inputs: Sequence[Inputs]) -> tuple[Plan, list[Inputs]]:
        """Refuses, or gives the plan and the inputs with each extension's warp model and macros."""
        self.of = self._read(plan, inputs)
        hip = self._request.host.torch.hip
        assert hip
        major, minor = release_of(hip)
        extensions = {}
        for extension in plan.extensions:
            self._tell(extension, found := self.of[extension.name])
            macros = (*extension.macros, f"TORCH_HIP_VERSION={100 * major + minor}", *found.macros)
            extensions[extension.name] = replace(extension, warps=found.warps, macros=macros)
        # The copy of a file depends on what the other files define.
        names = digest_of([(found.own_names, found.declared_templates) for found in self.of.values()])
        analysed = [
            _analysed(
                replace(one, extension=extensions[one.extension.name], digest=one.digest + names),
                self.of[one.extension.name],
            )
            for one in inputs
        ]
        return replace(plan, extensions=tuple(extensions.values())), analysed
