"""Finds one trip of a kernel's main loop: the innermost loop with the most matrix work.

The trip is the usual one. It has all lanes active, does all of the loop's matrix work and loads, and otherwise takes
the shortest way, which leaves out masks, softcap, ALiBi, dropout and paging.
"""

import re
from functools import cache

import networkx
from code_objects import Instruction

Block = list[Instruction]
# Scalar registers that are known to hold all ones or all zeros.
Flags = frozenset[tuple[str, bool]]

# A tile's product is a matrix instruction, or in the plain tile dot products or a call.
_PRODUCT = re.compile(r"v_mfma|v_wmma|v_dot2|s_swappc")
_NO_FALLTHROUGH = ("s_branch", "s_endpgm", "s_setpc_b64")


def _is_branch(instruction: Instruction) -> bool:
    return instruction.opcode.startswith(("s_branch", "s_cbranch"))


def _basic_blocks(instructions: list[Instruction]) -> list[Block]:
    blocks: list[Block] = [[]]
    for instruction in instructions:
        if blocks[-1] and (instruction.label or _is_branch(blocks[-1][-1]) or blocks[-1][-1].opcode in _NO_FALLTHROUGH):
            blocks.append([])
        blocks[-1].append(instruction)
    return blocks


def _control_flow(blocks: list[Block]) -> networkx.DiGraph:
    """Nodes are the blocks' indices."""
    index_of = {block[0].label: index for index, block in enumerate(blocks)}
    graph = networkx.empty_graph(len(blocks), networkx.DiGraph)
    for index, (*_, last) in enumerate(blocks):
        if _is_branch(last):
            graph.add_edge(index, index_of[last.operands[0]], taken=True)
        if last.opcode not in _NO_FALLTHROUGH and index + 1 < len(blocks):
            graph.add_edge(index, index + 1, taken=False)
    return graph


def _loops(graph: networkx.DiGraph) -> dict[int, set[int]]:
    """The blocks of each natural loop, by its header."""
    dominator_tree = networkx.DiGraph(
        (parent, node) for node, parent in networkx.immediate_dominators(graph, 0).items()
    )
    loops = {}
    for header in dominator_tree:
        dominated = networkx.descendants(dominator_tree, header) | {header}
        if dominated.intersection(graph.predecessors(header)):
            loops[header] = networkx.ancestors(graph.subgraph(dominated), header) | {header}
    return loops


def _flags_after(block: Block, flags: Flags) -> Flags:
    """LLVM writes an if-else as two ifs that a flag joins. Following the flags keeps a trip from skipping both."""
    known = dict(flags)
    for _, opcode, operands in block:
        if opcode.startswith(("s_cmp", "s_cbranch", "s_branch")):
            continue
        written, *read = (operand.removesuffix("_lo") for operand in operands)
        if opcode.startswith("s_mov_b") and read[0] in ("0", "-1"):
            known[written] = read[0] == "-1"
        elif re.match("s_and(n2|_not1)?_b", opcode) and read[0] == "exec" and read[1] in known:
            known[written] = known[read[1]] if opcode.startswith("s_and_b") else not known[read[1]]
        else:
            known.pop(written, None)
    return frozenset(known.items())


def _merit(trip: Block) -> tuple[int, int, int]:
    products = sum(bool(_PRODUCT.match(instruction.opcode)) for instruction in trip)
    loads = sum(instruction.opcode.startswith(("global_load_dwordx4", "global_load_b128")) for instruction in trip)
    return products, loads, -len(trip)


def _best_trip(blocks: list[Block], graph: networkx.DiGraph, loops: dict[int, set[int]], header: int) -> Block:
    tested = {
        instruction.operands[-1]
        for node in loops[header]
        for instruction in blocks[node]
        if instruction.opcode.startswith("s_and") and instruction.operands[0].startswith("vcc")
    }

    def successors(node: int, flags: Flags) -> list[int]:
        inside = [
            after
            for after in graph[node]
            if after == header or (after in loops[header] and node not in loops.get(after, ()))
        ]
        opcode = blocks[node][-1].opcode
        is_set = True if opcode.startswith("s_cbranch_exec") else dict(flags).get("vcc")
        if not opcode.startswith(("s_cbranch_exec", "s_cbranch_vcc")) or is_set is None or len(inside) < 2:
            return inside
        return [after for after in inside if graph[node][after]["taken"] == (is_set == opcode.endswith("nz"))]

    @cache
    def rest_from(node: int, flags: Flags) -> Block | None:
        flags = _flags_after(blocks[node], flags)
        kept = frozenset(flag for flag in flags if flag[0] in tested)
        ways = [[] if after == header else rest_from(after, kept) for after in successors(node, flags)]
        complete = [way for way in ways if way is not None]
        return blocks[node] + max(complete, key=_merit) if complete else None

    return rest_from(header, frozenset()) or []


def main_trip(instructions: list[Instruction]) -> Block:
    """Empty if no loop multiplies tiles."""
    blocks = _basic_blocks(instructions)
    working = {index for index, block in enumerate(blocks) if _merit(block)[0]}
    if not working:
        return []
    graph = _control_flow(blocks)
    loops = _loops(graph)
    headers = {header for header, members in loops.items() if members & working}
    innermost = [header for header in headers if loops[header] & headers == {header}]
    return max((_best_trip(blocks, graph, loops, header) for header in innermost), key=_merit, default=[])
