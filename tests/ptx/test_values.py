"""What the conformance test leaves out: the other targets' products, and every combination of modifiers."""

from pathlib import Path

import pytest

from hipext._conformance import suite
from tests.conformance.simulator import FaultError
from tests.ptx import forms, generate
from tests.ptx.support import simulator

MATRICES = suite.PROGRAMS / "ptx_matrices.cu"


@pytest.mark.wide("old_rocm", "gfx906", "gfx90a", "gfx1030")
@pytest.mark.parametrize("target", ["gfx1201", "gfx906", "gfx90a", "gfx1030"])
def test_products_are_nvidias_on_the_other_targets(each_rocm, project, tmp_path, target):
    built = simulator(project, tmp_path, MATRICES.read_text(), target)
    programs = suite.programs_in(MATRICES)
    assert [line for program in programs for line in suite.differences(program, built.run(program.name))] == []


@pytest.mark.any_rocm
def test_an_mfma_that_one_warp_reaches_alone_is_a_failure(rocm, project, tmp_path):
    """With the check for parted warps taken out, the program's own parted warps must show it."""
    source = MATRICES.read_text().partition("PROGRAM(ptx_integer_products)")[0]
    more = """flags = ["-D__builtin_amdgcn_ballot_w64(holds)=~0ull"]"""
    with pytest.raises(FaultError, match="MFMA ran with only some lanes"):
        simulator(project, tmp_path, source, "gfx942", more).run("ptx_float_products")


@pytest.mark.any_rocm
def test_rarer_spellings_and_cache_hints_change_no_value(rocm, project, tmp_path):
    source = Path(__file__).with_name("spellings.cu").read_text()
    values = suite.values_in(simulator(project, tmp_path, source, "gfx942").run("spellings"))
    rows = [values[start : start + 4 * suite.THREADS] for start in range(0, len(values), 4 * suite.THREADS)]
    assert len(rows) == 20 and rows[::2] == rows[1::2]


@pytest.mark.wide
def test_a_trap_ends_the_launch(rocm, project, tmp_path):
    stops = {"trap": 'asm volatile("trap;")', "brkpt": 'asm volatile("brkpt;")', "function": "__brkpt()"}
    programs = "".join(f"PROGRAM(by_{name}) {{ if (thread == 7) {stop}; }}\n" for name, stop in stops.items())
    built = simulator(project, tmp_path, f'#include "program.cuh"\n{programs}', "gfx1100")
    for name in stops:
        with pytest.raises(FaultError, match="trap"):
            built.run(f"by_{name}")


@pytest.mark.wide
@pytest.mark.parametrize("family", forms.PATTERNS)
def test_every_form_gives_nvidias_values(rocm, project, tmp_path, family):
    wanted = generate.recorded(family)
    programs = generate.programs(family, list(wanted))
    built = simulator(project, tmp_path, "".join(generate.source(*one) for one in programs.items()), "gfx942")
    got = {}
    for name, statements in programs.items():
        values = generate.values_of_each(statements, suite.values_in(built.run(name)))
        got.update(zip(statements, map(generate.digest, values), strict=True))
    assert [statement for statement in wanted if got[statement] != wanted[statement]] == []


@pytest.mark.parametrize("family", forms.PATTERNS)
def test_each_pattern_has_recorded_forms_and_one_in_the_shipped_program(family):
    recorded, shipped = generate.recorded(family), (suite.PROGRAMS / "ptx_forms.cu").read_text()
    for pattern in forms.PATTERNS[family]:
        statements = [statement for statement, _ in forms.expanded(pattern) if statement in recorded]
        assert any(forms.line_of_source(statement) in shipped for statement in statements), pattern
