"""Splits AMDGCN text into statements, symbols, constant data and the kernel's description."""

import codecs
import os
import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from emu.errors import UnsupportedError
from emu.isa.interface import WINDOW_BITS, SourceLine, Statement
from emu.isa.source import call_chain

# Text has no encodings, so each instruction gets the size that `@rel32` relocations assume.
INSTRUCTION_BYTES = 8
CODE_ADDRESS = 1 << WINDOW_BITS
DATA_ADDRESS = 2 << WINDOW_BITS
_MAX_DATA_BYTES = 1 << 26
_SEGMENTS = (".kernarg_segment_size", ".private_segment_fixed_size", ".group_segment_fixed_size")
_MAX_SEGMENT_BYTES = 1 << 19

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_CODE_AND_COMMENT = re.compile(rf'((?:[^";/]+|{_QUOTED}|/(?!/))*+)(?:;|//)?(.*)')
_LABEL = re.compile(rf"({_QUOTED}|[\w.$]+):\s*")
_CONSTANT_SECTIONS = (".rodata", ".data.rel.ro")
_INTEGER_DATA = {".byte": 1, ".short": 2, ".long": 4, ".quad": 8}
# None of these changes what a kernel computes.
_DESCRIPTIVE = re.compile(
    r"\.(cfi_\w+|amdgcn_target|amdhsa_code_object_version|globl|weak|local|hidden|protected|type|size|set|ident|comm"
    r"|addrsig(_sym)?|amdhsa_kernel|end_amdhsa_kernel)"
)


@dataclass
class Assembly:
    statements: list[Statement] = field(default_factory=list)
    symbols: dict[str, int] = field(default_factory=dict)  # device addresses
    data: bytearray = field(default_factory=bytearray)  # constant tables, at DATA_ADDRESS
    descriptor: dict[str, str] = field(default_factory=dict)  # `.amdhsa_` directives, without that prefix
    metadata: dict[str, Any] = field(default_factory=dict)  # the kernel's entry in `.amdgpu_metadata`
    aligned: list[int] = field(default_factory=list)  # statements that follow `.p2align 8`
    inline: set[int] = field(default_factory=set)  # statements that come from inline assembly

    def setting(self, name: str, default: int = 0, bits: int = 10) -> int:
        text = self.descriptor.get(name, str(default))
        if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) >> bits:
            raise UnsupportedError(f"cannot evaluate .amdhsa_{name} {text}")
        return int(text)


def code_address(index: int) -> int:
    return CODE_ADDRESS + index * INSTRUCTION_BYTES


def index_at(address: int) -> int:
    return (address - CODE_ADDRESS) // INSTRUCTION_BYTES


def mnemonics_in(line: str) -> list[str]:
    """Of a line that may have a label, operands and a comment. A dual instruction has two."""
    code = re.split(";|//", line)[0].strip()
    while label := _LABEL.match(code):
        code = code[label.end() :]
    return [half.split()[0].lower() for half in code.split("::") if half.strip()]


def parse_assembly(text: str) -> Assembly:
    code, _, rest = text.partition("\t.amdgpu_metadata")
    metadata, _, tail = rest.partition(".end_amdgpu_metadata")
    parser = _Parser()
    for number, line in enumerate((code + tail).splitlines(), 1):
        parser.line_number = number
        try:
            parser.read_line(line)
        except (ValueError, LookupError, OverflowError) as error:
            place = f"{parser.chain[0]}, " if parser.chain and parser.section == "code" else ""
            raise UnsupportedError(f"{place}assembly line {number}: {error}: {line.strip()}") from None
    if metadata:
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        try:
            (parser.assembly.metadata,) = yaml.load(metadata.strip(), loader)["amdhsa.kernels"]
            _check_metadata(parser.assembly.metadata)
        except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise UnsupportedError(f".amdgpu_metadata does not describe exactly one kernel: {error!r}") from None
    return parser.assembly


def _check_metadata(metadata: dict[str, Any]) -> None:
    def require_size(name: str, size: Any, most: int) -> None:
        if type(size) is not int or not 0 <= size <= most:
            raise ValueError(f"{name} must be from 0 to {most}")

    for name in _SEGMENTS:
        require_size(name, metadata.get(name, 0), _MAX_SEGMENT_BYTES)
    for slot in metadata.get(".args", []):
        require_size("an argument's .offset", slot[".offset"], metadata[".kernarg_segment_size"])
        require_size("an argument's .size", slot[".size"], metadata[".kernarg_segment_size"] - slot[".offset"])
        if not isinstance(slot[".value_kind"], str):
            raise ValueError("an argument's .value_kind must be a name")


class _Parser:
    def __init__(self) -> None:
        self.assembly = Assembly()
        self.section = "code"
        self.line_number = 0
        self.chain: tuple[SourceLine, ...] = ()
        self.is_inline = False
        self._files: dict[int, str] = {}

    def read_line(self, line: str) -> None:
        if self.section == "ignored" and not line.lstrip().startswith((".section", ".text")):
            return
        parts = _CODE_AND_COMMENT.match(line)
        assert parts is not None
        code, comment = parts[1].strip(), parts[2].strip()
        if comment in (";#ASMSTART", ";#ASMEND"):
            self.is_inline = comment == ";#ASMSTART"
        while label := _LABEL.match(code):
            self._define(label[1].strip('"'))
            code = code[label.end() :]
        if not code:
            return
        name, *rest = code.split(None, 1)
        operands = "".join(rest)
        if name.startswith("."):
            self._directive(name, operands, comment)
        elif self.section == "code":
            if self.is_inline:
                self.assembly.inline.add(len(self.assembly.statements))
            self.assembly.statements.append(Statement(name.lower(), operands, self.chain, self.line_number))
        else:
            raise ValueError("an instruction outside a text section")

    def _define(self, symbol: str) -> None:
        in_code = self.section == "code"
        address = code_address(len(self.assembly.statements)) if in_code else DATA_ADDRESS + len(self.assembly.data)
        self.assembly.symbols[symbol] = address

    def _directive(self, name: str, operands: str, comment: str) -> None:
        if name == ".loc":
            file, number = map(int, operands.split()[:2])
            self.chain = call_chain(self._files[file], number, comment, tuple(self._files.values()))
        elif name == ".file":
            if operands[0] != '"':
                parts = [os.fsdecode(_unquote(part)) for part in re.findall(_QUOTED, operands)]
                self._files[int(operands.split()[0])] = os.path.join("", *parts[:2])
        elif name in (".text", ".section"):
            title = (operands or name).lstrip('"')
            self.section = (
                "code" if title.startswith(".text") else "data" if title.startswith(_CONSTANT_SECTIONS) else "ignored"
            )
        elif _DESCRIPTIVE.fullmatch(name):
            pass
        elif name.startswith(".amdhsa_"):
            self.assembly.descriptor[name.removeprefix(".amdhsa_")] = operands
        elif self.section == "data":
            self.assembly.data += self._data(name, operands)
        elif name in (".p2align", ".p2alignl"):
            if operands == "8":
                self.assembly.aligned.append(len(self.assembly.statements))
        elif name == ".fill" or name in _INTEGER_DATA:
            # Padding or raw encodings. As statements without a meaning, they are an error if reached.
            self.assembly.statements.append(Statement(name, operands, self.chain, self.line_number))
        else:
            raise ValueError(f"unknown directive {name}")

    def _data(self, name: str, operands: str) -> bytes:
        if name in (".ascii", ".asciz"):
            return _unquote(operands) + (b"\0" if name == ".asciz" else b"")
        if name not in (".zero", ".p2align", *_INTEGER_DATA):
            raise ValueError(f"unknown directive {name}")
        numbers = [int(item, 0) for item in operands.split(",")]
        if name in _INTEGER_DATA:
            size = _INTEGER_DATA[name]
            return b"".join((number % 256**size).to_bytes(size, "little") for number in numbers)
        count = numbers[0] if name == ".zero" else -len(self.assembly.data) % (1 << min(numbers[0], 16))
        if len(self.assembly.data) + count > _MAX_DATA_BYTES:
            raise ValueError("too much constant data")
        return bytes(numbers[1:2] or [0]) * count


def _unquote(text: str) -> bytes:
    return codecs.escape_decode(text[1:-1].encode())[0]
