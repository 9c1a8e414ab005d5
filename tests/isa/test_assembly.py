import pytest
from hypothesis import given
from hypothesis import strategies as st

from emu.errors import UnsupportedError
from emu.isa.amdgcn.parse.assembly import DATA_ADDRESS, parse_assembly
from emu.isa.instruction_sets import load_code
from emu.machine.executable import Executable
from emu.targets import TARGETS

TEXT = """
    .file 1 "/home/a user" "kernel, new.py"
    .file 2 "/site-packages/triton/language" "standard.py"
"quoted, name; odd":  ; a comment
    .loc 1 7 3 ; kernel, new.py:7:3
    v_add_u32 v1, v0, v0 // another
    .loc 2 290 4 ; standard.py:290:4 @[ kernel, new.py:9:1 @[ kernel, new.py:20:1 ] ]
    v_mov_b32 v2, 0
    .loc 1 0 0 ; :0:0
    global_load_dword v2, v1, s[0:1]
    .section .rodata,"a",@progbits
    .byte 1
    .p2align 2, 0x0
table:
    .long 258, -1
    .asciz "a;\\n\\101"
    .section .debug_info,"",@progbits
    .anything goes here
"""


def test_symbols_and_data():
    assembly = parse_assembly(TEXT)
    assert str(assembly.statements[0]) == "v_add_u32 v1, v0, v0"
    assert "quoted, name; odd" in assembly.symbols
    assert assembly.symbols["table"] == DATA_ADDRESS + 4
    assert assembly.data == b"\1\0\0\0\2\1\0\0\xff\xff\xff\xffa;\nA\0"


def test_frames_inside_triton_are_left_out():
    chain = parse_assembly(TEXT).statements[1].chain
    assert [str(frame) for frame in chain] == ["/home/a user/kernel, new.py:9", "/home/a user/kernel, new.py:20"]


def test_merged_instruction_takes_the_line_of_its_address():
    statement, inferred = load_code(TEXT, TARGETS["gfx942"]).locate(2)
    assert (statement.chain[0].number, inferred) == (7, True)


def test_unknown_directive_names_its_source_line():
    with pytest.raises(UnsupportedError, match=r"new\.py:7.*unknown directive \.sparkle"):
        parse_assembly(TEXT.replace("v_add_u32", ".sparkle"))


@given(st.integers(0, len(TEXT)), st.integers(0, 6), st.text(' \n\t,:;"[]()|-@.\\019vsx', max_size=6))
def test_damaged_text_is_read_or_refused_clearly(position, removed, inserted):
    try:
        code = Executable(load_code(TEXT[:position] + inserted + TEXT[position + removed :], TARGETS["gfx942"]))
    except UnsupportedError as error:
        assert "assembly line" in str(error)
    else:
        assert len(code.decoding.form_numbers) == len(code.statements) + 1


def test_kernel_from_tritons_cache_is_reported_in_its_present_file():
    code = load_code(TEXT, TARGETS["gfx942"])
    code.move_source("/elsewhere/copy.py")
    assert [str(frame) for frame in code.locate(1)[0].chain] == ["/elsewhere/copy.py:9", "/elsewhere/copy.py:20"]
