"""kernels.zip holds the launches of kernels.cu on an H100."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.replay import recording
from tests.replay.compare import Verdict
from tests.replay.replay import make_ir, replay, worst_of_each_template
from tests.support import REPOSITORY, extension, run

HERE = Path(__file__).parent
BUILD = [sys.executable, "-m", "hipext", "build"]
pytestmark = pytest.mark.any_rocm


@pytest.fixture
def launches():
    return recording.load(HERE / "kernels.zip").launches


def configure(project, more=""):
    return project.configure(
        extension(more=f"half-operators = true\n{more}"), {"k.cu": (HERE / "kernels.cu").read_text()}
    ).root


def differing(launches, folder, target):
    results = worst_of_each_template(replay(launches, folder, target))
    assert all(result.verdict != Verdict.NOT_RUN for result in results.values()), results
    return {name for name, result in results.items() if result.verdict == Verdict.DIFFERS}


def with_a_wrong_word(launch):
    """The first word of the last buffer that it changed is off, by less than a hundredth if it is a float."""
    index, buffer = next((at, one) for at, one in reversed(list(enumerate(launch.buffers))) if one.before != one.after)
    after = bytearray(buffer.after)
    after[1] ^= 0x80
    return replace(
        launch, buffers=[*launch.buffers[:index], replace(buffer, after=after), *launch.buffers[index + 1 :]]
    )


@pytest.mark.wide("old_rocm")
def test_the_kernels_give_nvidias_results_and_no_others(each_rocm, project, tmp_path, launches):
    command = [sys.executable, "-m", "tests.replay.replay", "--ir", tmp_path, HERE / "kernels.zip"]
    said = run(*command, configure(project), "--", *BUILD, cwd=REPOSITORY).stdout
    for target in ("gfx1100", "gfx942"):
        assert f"{target}: 11 launches of 9 kernels" in said
        assert f"{target} broadcast: same bits" in said
        assert f"{target} compact: order" in said
        assert f"{target} cancel: rounding" in said

    planted = [*map(with_a_wrong_word, launches), replace(launches[0], kernel="absent")]
    verdicts = [result.verdict for result in replay(planted, tmp_path / "kernels/gfx1100", "gfx1100")]
    assert verdicts == [Verdict.DIFFERS] * len(launches) + [Verdict.NOT_RUN]


def test_native_warps_and_a_strict_compiler_are_found_out(rocm, project, tmp_path, launches):
    strict = '["-fstrict-aliasing", "-fstrict-return", "-Xclang=-enable-noundef-analysis"]'
    sources = configure(project, f'rocm.warps = "native"\nrocm.flags = {strict}')
    make_ir(launches, sources, BUILD, "gfx942", tmp_path / "ir")
    found = differing(launches, tmp_path / "ir", "gfx942")
    assert found >= {"broadcast", "shuffle_of_unset", "missing_return", "type_punning"}
    assert found.isdisjoint({"weigh", "address_spaces", "compact", "cancel"})
