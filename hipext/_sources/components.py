"""The strongly connected components of a graph: here, headers that include each other."""

from collections.abc import Callable, Container, Iterable, Iterator


def components(start: str, edges: Callable[[str], Iterable[str]], finished: Container[str]) -> Iterator[list[str]]:
    """Tarjan's algorithm, with a stack of its own since a chain of headers can be longer than Python's.

    A component comes after all that it leads to. The caller adds its nodes to `finished` before taking the next.
    """
    order, lowest, open_nodes = {start: 0}, {start: 0}, [start]
    path = [(start, iter(edges(start)), 0)]
    while path:
        node, children, position = path[-1]
        for child in children:
            if child in finished:
                continue
            if child in order:
                lowest[node] = min(lowest[node], order[child])
                continue
            order[child] = lowest[child] = len(order)
            path.append((child, iter(edges(child)), len(open_nodes)))
            open_nodes.append(child)
            break
        else:
            path.pop()
            if lowest[node] == order[node]:
                yield open_nodes[position:]
                del open_nodes[position:]
            else:
                parent = path[-1][0]
                lowest[parent] = min(lowest[parent], lowest[node])
