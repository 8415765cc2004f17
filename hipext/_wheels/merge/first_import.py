"""Having a package import `_hipext` first, so that its own imports then find the chosen binaries."""

import ast
import io
import tokenize

from hipext._errors import HipextError

_IMPORT = b"from . import _hipext"


def _is_header(statement: ast.stmt, position: int) -> bool:
    """The docstring and `__future__` imports, which nothing may precede."""
    match statement:
        case ast.Expr(ast.Constant(str())):
            return position == 0
        case ast.ImportFrom("__future__"):
            return True
    return False


def _imports_it_in_time(statements: list[ast.stmt], own: set[str]) -> bool:
    """Only imports of other distributions may come before."""
    for statement in statements:
        match statement:
            case ast.ImportFrom(None, [ast.alias("_hipext"), *_], 1) | ast.ImportFrom("_hipext", _, 1):
                return True
            case ast.ImportFrom(str(module), _, 0):
                imported = [module]
            case ast.Import(aliases):
                imported = [alias.name for alias in aliases]
            case _:
                return False
        if any(name.partition(".")[0] in own for name in imported):
            return False
    return False


def with_guard_first(source: bytes, own: set[str]) -> bytes:
    """An `__init__.py`, unchanged if it can be. `own` has the wheel's top-level names."""
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(source).readline)
        statements = ast.parse(source).body
    except (SyntaxError, ValueError) as error:
        raise HipextError(
            f"this Python cannot parse it ({error}). Merge with a Python that the wheel is for."
        ) from None
    header = 0
    while header < len(statements) and _is_header(statements[header], header):
        header += 1
    if _imports_it_in_time(statements[header:], own):
        return source

    # Python counts columns in UTF-8, whatever the file's own encoding.
    lines = source.decode(encoding).encode().splitlines(keepends=True)
    if header:  # On the header's last line, so that no line's number changes.
        last = statements[header - 1]
        assert last.end_lineno
        line = lines[last.end_lineno - 1]
        lines[last.end_lineno - 1] = line[: last.end_col_offset] + b"; " + _IMPORT + line[last.end_col_offset :]
    else:  # After the opening comments, where the encoding may be declared.
        code = (number for number, line in enumerate(lines) if line.strip() and not line.lstrip().startswith(b"#"))
        comments = next(code, len(lines))
        if comments and not lines[comments - 1].endswith((b"\n", b"\r")):
            lines[comments - 1] += b"\n"
        lines.insert(comments, _IMPORT + b"  # Added by hipext merge.\n")
    return b"".join(lines).decode().encode(encoding)
