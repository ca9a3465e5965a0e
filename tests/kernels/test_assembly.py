"""What the assembly promises its callers, its interrupts and the compiler."""

import re

import pytest

from tests.emit import corpus
from tests.emit.programs import write
from tests.kernels.compilers import Object, call, command
from tests.kernels.test_compilers import every_variant

each_core = pytest.mark.parametrize("board", corpus.CORES)


def routines(board):
    functions = {f for kernel in every_variant(board) for f in kernel.function.with_callees() if f.routine}
    assert functions
    return ["\n".join(line for line in f.routine.lines if not line.startswith("#")) for f in functions]


def words(text):
    """The single-precision registers that a text names, alone, in a range or as part of a wider one."""
    found = set()
    for kind, first, last in re.findall(r"(?<![.\w])([sdq])(\d+)(?:-[sdq](\d+))?\b", text):
        width = {"s": 1, "d": 2, "q": 4}[kind]
        found.update(range(width * int(first), width * (int(last or first) + 1)))
    return found


@each_core
def test_it_calls_nothing_and_keeps_nothing_where_an_interrupt_writes(board):
    for text in routines(board):
        assert not re.search(r"\[sp, #-|-\d+\(sp\)|^(bl|blx|call|jal|jalr) |\b[gt]p\b", text, re.MULTILINE), text
        assert not re.search(r"^(?!(add|sub) sp, #|addi sp, sp, )\S+ sp\b", text, re.MULTILINE), text
        assert all(int(step) % 16 == 0 for step in re.findall(r"addi sp, sp, (-?\d+)", text)), text


@each_core
def test_it_saves_every_register_that_its_caller_may_keep(board):
    for text in routines(board):
        if board.startswith("rv32"):
            kept, saved = r"\b(?:s\d+|ra)\b", re.findall(r"^sw (\w+), \d+\(sp\)", text, re.MULTILINE)
        else:
            pushes = re.findall(r"^(?:push \{.*|mov r[4-7], r\d+(?=\n(?:mov .*\n)*push))", text, re.MULTILINE)
            kept, saved = r"\b(?:r[4-9]|r1[01]|lr)\b(?<!bx lr)", re.findall(r"\w+", " ".join(pushes))
            assert words(text) - set(range(16)) <= words(" ".join(re.findall("vpush .*", text))), text
        assert set(re.findall(kept, text)) <= set(saved), text


@each_core
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_both_compilers_are_given_the_assembly(board, compiler, tmp_path):
    files = corpus.library(board).files
    text = call(*command(compiler, board), "-E", write(files, tmp_path) / "net.c")
    assert text.count("((naked") == files["net_assembly.h"].count("O2C_ASSEMBLY") > 0


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("name", ["stream", "raw input"])
def test_no_canary_or_counter_is_put_in_a_naked_function(name, compiler, tmp_path):
    library = corpus.library(name)
    naked = re.findall(r"O2C_ASSEMBLY void (\w+)", library.files["net_assembly.h"])
    plain, guarded = (
        Object(library.files, tmp_path, library.board, compiler, ["-O1", *flags]).function_sizes()
        for flags in ([], ["-fstack-protector-all", "--coverage", "-finstrument-functions"])
    )
    assert naked and guarded["net_run"] > plain["net_run"]
    assert [guarded[function] for function in naked] == [plain[function] for function in naked]


@pytest.mark.parametrize(
    ("release", "has_assembly", "has_ssat"), [(6, False, False), (9, True, False), (10, True, True)]
)
def test_an_older_gcc_is_given_only_what_it_has(release, has_assembly, has_ssat, tmp_path):
    source = write(corpus.library("stream").files, tmp_path) / "net.c"
    text = call(*command("gcc", "cortex-m3"), "-U__GNUC__", f"-D__GNUC__={release}", "-E", source)
    assert ("naked" in text, "__builtin_arm_ssat" in text) == (has_assembly, has_ssat)
