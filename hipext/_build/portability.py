"""What a request's sources say about ROCm, with no compiler and no build folder."""

import os

from hipext._machine.facts import Host
from hipext._plan.ambient import Ambient
from hipext._plan.build_request import MAINTAINER, Policy
from hipext._plan.headers import Predictor, locate
from hipext._plan.model import Plan
from hipext._portability.analysis import Analysis, analyse
from hipext._portability.findings import Compile
from hipext._sources.scanner import Scanner


def analyses_of(host: Host, plan: Plan, policy: Policy = MAINTAINER) -> dict[str, Analysis]:
    """For each extension of a ROCm plan. Sources that a generator has yet to write are left out."""
    analyses = {}
    foreign = [host.torch.folder]
    predictor = Predictor(Scanner(host.tree), foreign, Ambient(host.environ, os.getcwd()))
    for extension in plan.extensions if plan.backend == "rocm" else ():
        sources = [locate(unit.source, host.tree, None) for unit in extension.units]
        compiled = frozenset(sources)
        compiles = [
            Compile(source, unit.language, unit.options, predictor.headers(unit.options, unit.language, compiled))
            for source, unit in zip(sources, extension.units, strict=True)
        ]
        analyses[extension.name] = analyse(extension, compiles, host.tree.root, policy)
    return analyses
