"""Checks that each folder includes only from itself and the folders before it in LAYERS.

A header in include/ belongs to the folder that defines what it declares. One that declares nothing
belongs with the latest header that it includes.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = ["include", "device", "models", "infer", "server"]
SERVER_LIBRARIES = {"csv.h", "jansson.h", "microhttpd.h", "sqlite3.h"}

INCLUDE = re.compile(r'^#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
# Both start in the first column. A function's name may follow its type on a line of its own.
DECLARATION = re.compile(r"^(?!static|typedef)(?:\w[^(;={\n]*?)?\b(bnnd_\w+)[(\[;]", re.MULTILINE)
DEFINITION = re.compile(
    r"^(?!static|extern)(?:\w[^(;={\n]*?)?\b(bnnd_\w+)(?:\([^;{]*\{|[^(;{\n]*=)", re.MULTILINE
)


class Tree:
    """The C files of the layered folders."""

    def __init__(self, root: Path) -> None:
        paths = sorted(path for layer in LAYERS for path in (root / layer).rglob("*.[ch]"))
        self.texts = {path.relative_to(root): path.read_text() for path in paths}
        self.definers = {
            name: LAYERS.index(path.parts[0])
            for path, text in self.texts.items()
            if path.suffix == ".c"
            for name in DEFINITION.findall(text)
        }

    def includes(self, path: Path) -> Iterator[Path]:
        for name in INCLUDE.findall(self.texts[path]):
            yield from {Path(name), Path("include", name), path.parent / name} & self.texts.keys()

    def layer(self, path: Path) -> int:
        if path.parts[0] != "include":
            return LAYERS.index(path.parts[0])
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
            if name in SERVER_LIBRARIES and LAYERS[layer] != "server":
                yield f"includes {name}, which only server/ may use"


def main() -> int:
    tree = Tree(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
    faults = [
        f"{path}, part of {LAYERS[tree.layer(path)]}/, {fault}"
        for path in tree.texts
        for fault in tree.faults(path)
    ]
    print("\n".join(faults) or f"{len(tree.texts)} files keep to their layers.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
