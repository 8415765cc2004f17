"""What a `setup.py`'s build would come to, as far as is known before any compile."""

from typing import Any

from hipext._archs.target import join
from hipext._build import plan_for
from hipext._build.checkout import Checkout
from hipext._build.portability import analyses_of, predicted_reads
from hipext._compile.analyses import refusal
from hipext._errors import HipextError
from hipext._owner.shim.other_builders import before_build, end_forecast
from hipext._owner.shim.verdict import judge_sources
from hipext._setup.build_ext import BuildExtension


def forecast(distribution: Any, checkout: Checkout) -> None:
    """Raises what the build would. It returns only for a package that has nothing to compile."""
    command = distribution.get_command_obj("build_ext")
    if not distribution.ext_modules or not isinstance(command, BuildExtension):
        judge_sources(distribution.get_name(), checkout, [], [])
        if distribution.ext_modules or distribution.cmdclass.keys() - {"build_ext", "clean"}:
            before_build(is_forecast=True)
        return
    command.ensure_finalized()
    request = command.request_for(command.extensions)
    plan, host = plan_for(request), request.host
    if plan.needs_toolkit and isinstance(host.toolkit_search, HipextError):
        raise host.toolkit_search
    analyses = analyses_of(host, plan, request.policy)
    for extension in (one for one in plan.extensions if one.name in analyses):
        if error := refusal(extension, analyses[extension.name], request):
            raise error
    judge_sources(distribution.get_name(), checkout, [plan], predicted_reads(host, plan))
    targets = dict.fromkeys(target for extension in plan.extensions for target in extension.targets)
    end_forecast(f"for {join(targets or ['the CPU'])}")
