"""The instructions that a product and a stage of copies become. docs/performance.md gives these counts."""

import re
from collections import Counter
from pathlib import Path

import pytest

from tests.ptx.support import device_code

PRODUCTS_IN_A_TURN = 16
_IN_A_LOOP = re.compile(r"(.*\n *;)?.*Loop.*Depth=1\n")  # After the block's name, if it has one.
# For one product: matrix instructions, other vector instructions, and `ds_bpermute`.
MOST = {
    "gfx1100": (0, 23, 4),
    "gfx1201": (1, 15, 2),
    "gfx942": (2, 7, 10),
    "gfx90a": (0, 53, 4),
    "gfx1030": (0, 37, 4),
    "gfx906": (0, 37, 4),
}


def kernel(assembly, name):
    return assembly.partition(f"\n{name}:")[2].partition(".Lfunc_end")[0]


def loop_of_a_whole_wave(text):
    """The opcodes of the loop, without the blocks for a warp that is alone."""
    blocks = [block for block in re.split(r"\n(?=\.LBB|; %bb)", text) if _IN_A_LOOP.match(block)]
    if "v_mfma" in text:
        blocks = [block for block in blocks if re.search("v_mfma|global_load", block)]
    return Counter(re.findall(r"(?m)^\t([a-z]\w+)", "".join(blocks)))


@pytest.mark.wide("gfx90a", "gfx1030", "gfx906")
@pytest.mark.parametrize("target", MOST)
def test_products_are_short_and_copies_wait_together(rocm, project, tmp_path, target):
    source = Path(__file__).with_name("tile.cu").read_text()
    assembly = device_code(project, tmp_path, source, [target], "-S")[target].read_text()
    opcodes = loop_of_a_whole_wave(kernel(assembly, "products"))
    matrix, vector, exchanges = (
        sum(count for opcode, count in opcodes.items() if re.match(pattern, opcode)) / PRODUCTS_IN_A_TURN
        for pattern in ("v_(wmma|mfma)", "v_(?!wmma|mfma)", "ds_bpermute")
    )
    print(target, matrix, vector, exchanges)
    assert (matrix, exchanges) == (MOST[target][0], MOST[target][2])
    assert 0 < vector <= MOST[target][1]
    assert "Spill" not in kernel(assembly, "products")
    memory = re.findall(r"global_load|vmcnt|s_wait_loadcnt", kernel(assembly, "copies"))
    assert memory[:4] == ["global_load"] * 4
