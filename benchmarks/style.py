"""Print the size and style of a folder of Python source. It reads the files, and imports none.

A line of code has something other than a docstring or a comment. The public functions are those
that `__init__.pyi` exports or, without that file, the top-level ones whose names have no leading
underscore. Those with no parameters are not counted, nor is an `__init__.py` counted as a module.
"""

import argparse
import ast
import io
import re
import statistics
import tokenize
from dataclasses import dataclass
from pathlib import Path

LONGEST_LINE = 100
LAYOUT = (tokenize.NL, tokenize.NEWLINE, tokenize.INDENT, tokenize.DEDENT, tokenize.ENDMARKER)

Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Module:
    """A file's lines and syntax tree, and its tokens and statements apart from docstrings."""

    path: Path
    lines: list[str]
    tree: ast.Module
    tokens: list[tokenize.TokenInfo]
    statements: list[ast.stmt]

    @property
    def code_lines(self) -> int:
        """The lines that hold any part of a token."""
        numbers = {n for token in self.tokens for n in range(token.start[0], token.end[0] + 1)}
        return sum(bool(self.lines[number - 1].strip()) for number in numbers)

    @property
    def functions(self) -> list[Function]:
        """Functions and methods at any depth."""
        return [node for node in self.statements if isinstance(node, Function)]


def is_docstring(node: ast.stmt) -> bool:
    """Whether a statement is only a string, as under a definition or a constant."""
    is_constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_constant and isinstance(node.value.value, str)


def read_module(path: Path) -> Module:
    """Parse one file."""
    text = path.read_text(encoding="utf-8")
    tree = ast.parse(text)
    statements = [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]
    docstring_lines = set()
    for node in filter(is_docstring, statements):
        docstring_lines.update(range(node.lineno, node.end_lineno + 1))
    tokens = [
        token
        for token in tokenize.generate_tokens(io.StringIO(text).readline)
        if token.type not in (*LAYOUT, tokenize.COMMENT) and token.start[0] not in docstring_lines
    ]
    statements = [node for node in statements if not is_docstring(node)]
    return Module(path, text.splitlines(), tree, tokens, statements)


def parameters(function: Function) -> list[str]:
    """The names in a signature, without `self` and `cls`."""
    given = function.args
    arguments = [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]
    return [one.arg for one in arguments if one and one.arg not in ("self", "cls")]


def most_parameters(modules: list[Module]) -> str:
    """The length of the longest signature, and whose it is."""
    functions = [function for module in modules for function in module.functions]
    if not functions:
        return "None"
    longest = max(functions, key=lambda function: len(parameters(function)))
    return f"{len(parameters(longest))} (`{longest.name}`)"


def public_functions(folder: Path, modules: list[Module]) -> list[Function]:
    """The public functions that take parameters."""
    exported = set()
    for stub in folder.rglob("__init__.pyi"):
        for node in ast.parse(stub.read_text()).body:
            if isinstance(node, ast.ImportFrom) and node.module:
                path = stub.parent.joinpath(*node.module.split(".")).with_suffix(".py")
                exported.update((path, alias.name) for alias in node.names)

    def is_public(path: Path, name: str) -> bool:
        return (path, name) in exported if exported else not name.startswith("_")

    return [
        node
        for module in modules
        for node in module.tree.body
        if isinstance(node, Function) and is_public(module.path, node.name) and parameters(node)
    ]


def is_documented(function: Function) -> bool:
    """Whether the docstring's NumPy-style `Parameters` have an entry for each parameter."""
    section = (ast.get_docstring(function) or "").partition("Parameters\n---")[2]
    entries = re.findall(r"^\**(\w+)(?: *:.*)?\n +\S", section, re.M)
    return set(parameters(function)) <= set(entries)


def measure(folder: Path) -> dict[str, object]:
    """The rows of the table. Commands are the functions under a folder named `cli`."""
    modules = [read_module(path) for path in sorted(folder.rglob("*.py"))]
    commands = [module for module in modules if "cli" in module.path.relative_to(folder).parts]
    library = [module for module in modules if module not in commands]
    lines = [line for module in modules for line in module.lines]
    long_lines = sum(len(line) > LONGEST_LINE for line in lines)
    sizes = [module.code_lines for module in modules if module.path.name != "__init__.py"]
    median = statistics.median(sizes or [0])
    public = public_functions(folder, library)
    documented = sum(map(is_documented, public))
    return {
        "Modules, and their median lines of code": f"{len(sizes)} of {median:g}",
        f"Lines over {LONGEST_LINE} characters": f"{long_lines / len(lines):.1%}",
        "Most parameters in a function": most_parameters(library),
        "Most parameters in a command": most_parameters(commands),
        "Public functions with parameters documented one by one": f"{documented} of {len(public)}",
        "Lines": len(lines),
        "Lines without docstrings, comments and blanks": sum(one.code_lines for one in modules),
        "Tokens": sum(len(module.tokens) for module in modules),
        "Statements": sum(len(module.statements) for module in modules),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="such as src")
    folder = parser.parse_args().folder
    if not any(folder.rglob("*.py")):
        parser.error(f"{folder} holds no Python files")
    print(f"| | {folder} |\n|---|---|")
    for label, value in measure(folder).items():
        print(f"| {label} | {value} |")
