"""Reads the lines that LLVM's `opt -S` writes."""

import re
from dataclasses import dataclass

NAME = r'(?:[-\w.$]+|"[^"]*")'
_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64, "ptr": 64}
_TOKEN = re.compile(r'"[^"]*"|[(\[{<]|[)\]}>]|,')
_SIMPLE_TYPE = re.compile(rf"ptr addrspace\(\d+\)|%{NAME}|(?:i\d+|half|bfloat|float|double|ptr|void|metadata)\b")
_ATTRIBUTES = re.compile(
    r"(?:\s*(?:(?:noundef|nonnull|noalias|nocapture|nofree|readonly|readnone|writeonly|writable|immarg|signext|zeroext"
    r"|inreg|returned|dead_on_\w+|fastcc|fast|nnan|ninf|nsz|arcp|contract|afn|reassoc|align \d+)\b"
    r"|(?:range|nofpclass|captures|dereferenceable\w*|elementtype)\([^)]*\)))*\s*"
)


def closing(text, start):
    """The index after the bracket that closes the one at `start`."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        depth += (token[0] in "([{<") - (token[0] in ")]}>")
        if not depth:
            return token.end()
    raise ValueError(text)


def split(text):
    """At the commas outside all brackets."""
    parts, start, depth = [], 0, 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in "([{<") - (token[0] in ")]}>")
        if token[0] == "," and not depth:
            parts.append(text[start : token.start()].strip())
            start = token.end()
    return [*parts, text[start:].strip()] if text.strip() else []


def typed(text):
    """A type, and what follows it and its attributes."""
    text = text[_ATTRIBUTES.match(text).end() :]
    end = simple.end() if (simple := _SIMPLE_TYPE.match(text)) else closing(text, 0)
    return text[:end], text[_ATTRIBUTES.match(text, end).end() :]


def element_of(kind):
    """A vector's count and element, or 1 and any other type."""
    vector = re.fullmatch(r"<(\d+) x (.*)>", kind)
    return (int(vector[1]), vector[2]) if vector else (1, kind)


def space_of(pointer):
    return int(pointer[len("ptr addrspace(") : -1]) if pointer != "ptr" else 0


def bits_of(element):
    """`None` for an array or a structure."""
    if element.startswith("ptr addrspace"):
        return 32 if space_of(element) in (3, 5) else 64
    return int(element[1:]) if re.fullmatch(r"i\d+", element) else _BITS.get(element)


def allocated_size(kind, integer="i64"):
    """As a constant, so that LLVM works out the padding."""
    return f"ptrtoint (ptr getelementptr ({kind}, ptr null, i32 1) to {integer})"


def stored_size(kind, integer="i64"):
    count, element = element_of(kind)
    bits = bits_of(element)
    return str((count * bits + 7) // 8) if bits else "0" if kind == "void" else allocated_size(kind, integer)


@dataclass
class Function:
    head: str
    blocks: dict[str, list[str]]
    """Each label's instructions. The first is the entry."""

    @classmethod
    def parse(cls, text):
        head, body = text.removesuffix("\n}").split("\n", 1)
        blocks = {}
        for block in body.split("\n\n"):
            lines = block.split("\n")
            label = re.match(rf"({NAME}):", lines[0])
            blocks[label[1] if label else ""] = [line.strip() for line in lines[bool(label) :]]
        return cls(head, blocks)

    @property
    def name(self):
        return re.search(rf"@({NAME})\(", self.head)[1]

    @property
    def is_kernel(self):
        return " amdgpu_kernel " in self.head

    @property
    def parameters(self):
        start = self.head.index(f"@{self.name}(") + len(self.name) + 1
        return split(self.head[start + 1 : closing(self.head, start) - 1])

    def labels_in_order(self):
        """Reverse postorder: in structured code, each block comes after all that leads to it but a loop's way back."""
        successors = {label: re.findall(rf"label %({NAME})", lines[-1]) for label, lines in self.blocks.items()}
        entry = next(iter(self.blocks))
        order, seen, stack = [], {entry}, [(entry, iter(successors[entry]))]
        while stack:
            if (label := next((name for name in stack[-1][1] if name not in seen), None)) is None:
                order.append(stack.pop()[0])
            else:
                seen.add(label)
                stack.append((label, iter(successors[label])))
        return order[::-1]

    def __str__(self):
        blocks = ("\n  ".join([f"{label}:" if label else "", *lines]) for label, lines in self.blocks.items())
        return "\n".join([self.head, *blocks, "}\n"])
