"""A file without its comments, docstrings and layout: the part that decides what it does."""

import ast
import re
from functools import cache

DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
# A # starts no comment in a line for the kernel or Slurm, in quotes, or after a backslash.
SHELL = re.compile(
    r"""(^#(?:!|SBATCH).*|"(?:\\.|[^"\\])*"|'[^']*'|\\.)|(?<!\S)#.*""", flags=re.MULTILINE
)


def outline(node: object) -> object:
    """Like ast.dump, but the same in every version of Python: records move between machines."""
    if isinstance(node, list):
        return [outline(item) for item in node]
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = dict(ast.iter_fields(node))
    if isinstance(node, DOCUMENTED) and ast.get_docstring(node) is not None:
        fields["body"] = node.body[1:]
    if isinstance(node, ast.JoinedStr):  # some versions put empty strings into an f-string
        fields["values"] = [part for part in node.values if getattr(part, "value", None) != ""]
    filled = {name: outline(value) for name, value in fields.items() if value not in (None, [])}
    return type(node).__name__, sorted(filled.items())


@cache
def uncommented(name: str, content: bytes) -> bytes:
    if name.endswith(".py"):
        return repr(outline(ast.parse(content))).encode()
    if name.endswith(".sbatch"):
        lines = SHELL.sub(lambda match: match[1] or "", content.decode()).splitlines()
        return "\n".join(line.rstrip() for line in lines if line.strip()).encode()
    return content
