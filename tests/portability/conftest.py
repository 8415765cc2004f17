import pytest

from hipext._build import plan_for
from hipext._build.checkout import Checkout
from hipext._build.portability import analyses_of
from hipext._compile.analyses import refusal
from hipext._plan.build_request import MAINTAINER, BuildRequest
from tests.conftest import TORCHES
from tests.support import extension, stub_torch


@pytest.fixture
def examine(project, tmp_path, monkeypatch):
    def call(source, more="", files=None, *, policy=MAINTAINER, archs="gfx942 gfx1100", **settings):
        project.configure(extension(more=more), {"k.cu": source, **(files or {})})
        monkeypatch.setenv("ROCM_HOME", "/absent")
        torch = stub_torch(tmp_path / "site", **TORCHES["rocm"])
        checkout = Checkout.at(project.root, {"torch": str(torch), "archs": archs, **settings})
        request = BuildRequest(
            project=checkout.pyproject.project,
            settings=checkout.settings,
            host=checkout.host,
            destination=tmp_path,
            files={},
            gpus=(),
            policy=policy,
        )
        plan = plan_for(request)
        analysis = analyses_of(request.host, plan, policy)["demo._C"]
        return analysis, str(refusal(plan.extensions[0], analysis, request) or "")

    return call
