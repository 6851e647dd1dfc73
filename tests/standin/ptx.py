"""Reads PTX into routines of instructions, with every name resolved to what it declares."""

import re
from collections import ChainMap
from dataclasses import dataclass, field

VARIABLE_BITS = 20  # as in thread.h

NOISE = re.compile(r"//.*|\.(?:version|target|address_size|loc|file|minnctapersm)\b.*")
HEADER = re.compile(
    r"(?:\.(?:visible|weak|extern)\s+)*\.(?P<kind>entry|func)\s*(?:\((?P<results>[^)]*)\))?\s*"
    r"(?P<name>[\w$]+)\s*(?:\((?P<parameters>[^)]*)\))?(?P<limits>[^{;]*)(?P<end>[{;])"
)
STATEMENT = re.compile(r"[{}]|[\w$]+:|[^;]*;")
VARIABLE = re.compile(
    r"(?:\.\w+\s+)*?\.(?P<space>param|shared|local|const|global)\s+(?:\.align\s+\d+\s+)?"
    r"\.[a-z](?P<bits>\d+)\s+(?:\.[\w.]+\s+(?:\d+\s+)?)*(?P<name>[\w$]+)(?:\[(?P<count>\d*)\])?"
    r"(?:\s*=\s*\{(?P<values>[\d,\s]*)\})?"
)
INSTRUCTION = re.compile(r"(?:@(?P<guard>\S+)\s+)?(?P<opcode>[a-z][\w.:]*)(?P<operands>.*)", re.S)
OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|\[[^\]]*\]|[^,\s]+")


class Unsupported(Exception):
    """PTX that the translator has not been taught."""


@dataclass(eq=False)
class Register:
    name: str  # unique in the module
    type: str


@dataclass
class Variable:
    name: str
    space: str
    bytes: int  # 0 for the shared memory that a launch sizes
    address: int
    values: str | None


@dataclass
class Instruction:
    line: int
    text: str
    guard: str | None
    opcode: str  # or "label", whose operand is its name
    modifiers: list[str]
    operands: list[str]
    scope: ChainMap


@dataclass
class Routine:
    name: str
    results: list[Variable]
    parameters: list[Variable]
    most_threads: int
    body: list[Instruction] = field(default_factory=list)


class Module:
    """One kernel, `entry`, and the functions that it calls."""

    def __init__(self, source):
        self.variables, self.routines, self.entry = [], {}, None
        self.register_count = 0
        self.scope = ChainMap()
        text, position, line, routine = NOISE.sub("", source), 0, 1, None
        while start := re.compile(r"\S").search(text, position):
            header = HEADER.match(text, start.start())
            found = header or STATEMENT.match(text, start.start())
            line += text.count("\n", position, start.start())
            if not found:
                raise Unsupported(f"line {line}: a statement has no end")
            if header:
                routine = self.open_routine(header)
            else:
                self.read_statement(found[0].rstrip(";").strip(), line, routine)
            line += found[0].count("\n")
            position = found.end()
        if not self.entry:
            raise Unsupported("there is no kernel")

    def open_routine(self, header):
        if header["end"] == ";":
            return None
        self.scope = self.scope.new_child()
        results, parameters = (
            [self.declare(each.strip()) for each in (header[part] or "").split(",") if each.strip()]
            for part in ("results", "parameters")
        )
        limit = re.search(r"\.maxntid\s+(\d+)", header["limits"])
        routine = Routine(header["name"], results, parameters, int(limit[1]) if limit else 1024)
        self.routines[routine.name] = routine
        if header["kind"] == "entry":
            self.entry = routine
        return routine

    def read_statement(self, text, line, routine):
        if text == "{":
            self.scope = self.scope.new_child()
        elif text == "}":
            self.scope = self.scope.parents
        elif text.endswith(":"):
            routine.body.append(Instruction(line, text, None, "label", [], [text[:-1]], self.scope))
        elif text.startswith(".reg"):
            self.declare_registers(text)
        elif found := INSTRUCTION.fullmatch(text):
            opcode, *modifiers = found["opcode"].split(".")
            operands = OPERAND.findall(found["operands"])
            routine.body.append(
                Instruction(line, text, found["guard"], opcode, modifiers, operands, self.scope)
            )
        elif not text.startswith(".pragma"):
            self.declare(text)

    def declare_registers(self, text):
        kind, names = re.fullmatch(r"\.reg\s*\.(\w+)\s+(.*)", text, re.S).groups()
        for name in re.split(r"\s*,\s*", names):
            numbered = re.fullmatch(r"(.*)<(\d+)>", name)
            for each in (
                [f"{numbered[1]}{i}" for i in range(int(numbered[2]))] if numbered else [name]
            ):
                self.register_count += 1
                self.scope[each] = Register(f"r{self.register_count}", kind)

    def declare(self, text):
        found = VARIABLE.fullmatch(text)
        if not found or (found["values"] and found["bits"] != "8"):
            raise Unsupported(f"the declaration `{text[:80]}`")
        count = 1 if found["count"] is None else int(found["count"] or 0)
        variable = Variable(
            name=found["name"],
            space=found["space"],
            bytes=count * int(found["bits"]) // 8,
            address=(len(self.variables) + 1) << VARIABLE_BITS,
            values=found["values"],
        )
        self.variables.append(variable)
        self.scope[variable.name] = variable
        return variable
