"""What a request's sources say about ROCm, with no compiler and no build folder."""

import os
from collections.abc import Iterator

from hipext._machine.facts import Host
from hipext._plan.ambient import Ambient
from hipext._plan.build_request import MAINTAINER, Policy
from hipext._plan.headers import Predictor, locate
from hipext._plan.model import ExtensionPlan, Plan
from hipext._portability.analysis import Analysis, analyse
from hipext._portability.findings import Compile
from hipext._sources.scanner import Scanner


def _compiles(host: Host, plan: Plan) -> Iterator[tuple[ExtensionPlan, list[Compile]]]:
    predictor = Predictor(Scanner(host.tree), [host.torch.folder], Ambient(host.environ, os.getcwd()))
    for extension in plan.extensions:
        sources = [locate(unit.source, host.tree, None) for unit in extension.units]
        compiled = frozenset(sources)
        compiles = [
            Compile(source, unit.language, unit.options, predictor.headers(unit.options, unit.language, compiled))
            for source, unit in zip(sources, extension.units, strict=True)
        ]
        yield extension, compiles


def analyses_of(host: Host, plan: Plan, policy: Policy = MAINTAINER) -> dict[str, Analysis]:
    """For each extension of a ROCm plan. Sources that a generator has yet to write are left out."""
    if plan.backend != "rocm":
        return {}
    return {one.name: analyse(one, compiles, host.tree.root, policy) for one, compiles in _compiles(host, plan)}


def predicted_reads(host: Host, plan: Plan) -> set[str]:
    compiles = (one for _, own in _compiles(host, plan) for one in own)
    return {path for one in compiles for path in one.headers.closure(one.source).files}
