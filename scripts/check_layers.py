"""Checks that each folder of the C source includes only from itself and the folders before it in
LAYERS, and that no modules include one another in a circle. Checks too that the Python client's
modules do not import one another in a circle, counting imports inside functions and those under
TYPE_CHECKING.

A C module is a .c file with its header. A header in include/ belongs to the last folder that
defines something it declares. One that declares nothing belongs with the last header that it
includes.
"""

import ast
import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

# A folder that is not listed, such as kernels/, is part of the one that holds it.
SUBFOLDERS = {
    "include": "",
    "device": "",
    "models": "math likelihoods table operations network rows encoding gradient ode",
    "infer": "samplers schedule run predict statistics decide folds baselines diagnostics verdict "
    "selftest",
    "server": "base json tables store fits predict decide tuning sampling jobs jobs/kinds "
    "jobs/kinds/sweep scheduler slurm http openapi api cli",
}
LAYERS = [Path(top, name) for top, names in SUBFOLDERS.items() for name in names.split(" ")]
SERVER_LIBRARIES = {"csv.h", "jansson.h", "microhttpd.h", "sqlite3.h"}

CLIENT = Path("clients/python/bnnd")
# The only imports that may point backwards, and only under TYPE_CHECKING. A Job gives a Fit or a
# Sweep, and `Fit.submit` and `Sweep.sweep_job` are public and give a whole Job, which no small
# Protocol can stand for.
TYPE_ONLY_IMPORTS = {("_fits", "_jobs"), ("_sweeps", "_jobs")}

INCLUDE = re.compile(r'^#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
# Both start in the first column. A function's name may follow its type on a line of its own.
DECLARATION = re.compile(r"^(?!static|typedef)(?:\w[^(;={\n]*?)?\b(bnnd_\w+)[(\[;]", re.MULTILINE)
DEFINITION = re.compile(
    r"^(?!static|extern)(?:\w[^(;={\n]*?)?\b(bnnd_\w+)(?:\([^;{]*\{|[^(;{\n]*=)", re.MULTILINE
)


def layer_of_folder(path: Path) -> int:
    for folder in path.parents:
        if folder in LAYERS:
            return LAYERS.index(folder)
    sys.exit(f"{path} is in no layer. Move it, or add its folder to {Path(__file__).name}.")


class Tree:
    """The C files of the layered folders."""

    def __init__(self, root: Path) -> None:
        paths = sorted(path for top in SUBFOLDERS for path in (root / top).rglob("*.[ch]"))
        self.texts = {path.relative_to(root): path.read_text() for path in paths}
        self.definers = {
            name: layer_of_folder(path)
            for path, text in self.texts.items()
            if path.suffix == ".c"
            for name in DEFINITION.findall(text)
        }

    def includes(self, path: Path) -> Iterator[Path]:
        for name in INCLUDE.findall(self.texts[path]):
            yield from {Path(name), Path("include", name), path.parent / name} & self.texts.keys()

    def layer(self, path: Path) -> int:
        if path.parts[0] != "include":
            return layer_of_folder(path)
        declared = DECLARATION.findall(self.texts[path])
        layers = [self.definers[name] for name in declared if name in self.definers]
        return max(layers or map(self.layer, self.includes(path)), default=0)

    def faults(self, path: Path) -> Iterator[str]:
        layer = self.layer(path)
        for header in self.includes(path):
            if self.layer(header) > layer:
                yield f"includes {header}, which is part of {LAYERS[self.layer(header)]}/"

        for name in INCLUDE.findall(self.texts[path]):
            if name.startswith(("tests/", "bench/", "../")):
                yield f"includes {name}, which is outside the layers"
            if name in SERVER_LIBRARIES and LAYERS[layer].parts[0] != "server":
                yield f"includes {name}, which only server/ may use"

    def uses(self) -> dict[str, set[str]]:
        """The modules that each module includes."""
        uses: dict[str, set[str]] = {}
        for path in self.texts:
            module = str(path.with_suffix(""))
            included = {str(header.with_suffix("")) for header in self.includes(path)}
            uses.setdefault(module, set()).update(included - {module})
        return uses


def client_imports(node: ast.AST, module: str, type_only: bool = False) -> Iterator[str]:
    """The dotted names that `node` imports, at any depth. `module` is the one that holds it."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        source = f"bnnd.{node.module or ''}".rstrip(".") if node.level else str(node.module)
        if not (type_only and (module, source.removeprefix("bnnd.")) in TYPE_ONLY_IMPORTS):
            yield from (f"{source}.{alias.name}" for alias in node.names)

    guarded = (
        node.body if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING" else []
    )
    for child in ast.iter_child_nodes(node):
        yield from client_imports(child, module, child in guarded)


def client_uses(folder: Path) -> dict[str, set[str]]:
    """The client's modules that each of them imports. Any other name in bnnd is from __init__."""
    trees = {
        ".".join(path.relative_to(folder).with_suffix("").parts): ast.parse(path.read_text())
        for path in sorted(folder.rglob("*.py"))
    }
    return {
        module: {
            next((name for name in trees if f"{full}.".startswith(f"bnnd.{name}.")), "__init__")
            for full in client_imports(tree, module)
            if full.partition(".")[0] == "bnnd"
        }
        for module, tree in trees.items()
    }


def circle_faults(verb: str, uses: dict[str, set[str]]) -> Iterator[str]:
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as error:
        yield f"These {verb} one another in a circle: " + " -> ".join(reversed(error.args[1]))


def main() -> int:
    root = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
    tree = Tree(root)
    faults = [
        f"{path}, part of {LAYERS[tree.layer(path)]}/, {fault}"
        for path in tree.texts
        for fault in tree.faults(path)
    ]
    faults += circle_faults("include", tree.uses())
    faults += circle_faults("import", client_uses(root / CLIENT))

    print("\n".join(faults) or f"{len(tree.texts)} files keep to their layers.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
