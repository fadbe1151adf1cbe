"""Sources, includes, defines, diagnostics, binaries, SPIR-V and linking."""

import ast
import contextlib
import os
import struct

import numpy as np
import pytest
from support import KERNELS, careless, has, ints, is_rusticl, require, require_warnings, settle

import clcommons as cl
from clcommons.programs.build.private_memory import private_bytes
from clcommons.programs.signature import Parameter

pytestmark = pytest.mark.usefixtures("queue")

GIVE = "kernel void give(global int *x) { *x = VALUE; }\n"


def given_by(program, name="give"):
    with program, ints([0]) as x:
        program[name](1, x)
        return x.read()[0]


def test_kernels_are_made_once_and_go_with_their_program():
    with cl.Program(KERNELS) as program:
        add = program["add"]
        assert program["add"] is add
        assert (add.program, add.function_name, program.source) == (program, "add", KERNELS)
        assert "scale" in program
        with pytest.raises(KeyError, match="no kernel 'ad'; there are: .*add"):
            program["ad"]
        add.release()
        add = program["add"]
        kept = add.retain()
    assert add.released
    with kept, ints([1]) as x:
        kept(1, x, 1)
        assert x.read() == [2]


def test_a_kernel_outlives_its_collected_program():
    with cl.Program(KERNELS)["add"] as add, ints([1]) as x:
        add(1, x, 1)
        assert x.read() == [2]


@pytest.mark.parametrize("source", ["int one(void) { return 1; }", "/* nothing */"])
def test_a_program_without_kernels(source):
    for _ in range(2):  # built, and from the cache
        with cl.Program(source) as program:
            assert (list(program), program.info().get("kernel_names", ())) == ([], ())
            assert "no kernels" in repr(program)
            with pytest.raises(KeyError, match="there are: none"):
                program["one"]


def test_several_sources_make_one_program():
    assert given_by(cl.Program(["#define VALUE 4 // no line end", GIVE])) == 4


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (-3, -3),
        (True, 1),
        ("(1 + 2) * 3", 9),
        ('sizeof("a -DX=1 \\"b\\" /*")', 15),
        (np.float32(2), 2),
        (np.uint8(200), 200),
        (np.int8(-128), -128),
    ],
)
def test_defines_are_text_and_never_options(value, expected):
    assert given_by(cl.Program(GIVE, defines={"VALUE": value})) == expected


def test_defines_of_types_and_functions():
    defines = {
        "T": cl.dtypes.short3,
        "TWICE(x)": "2 * (x)",
        "EMPTY": None,
        "VALUE": "EMPTY TWICE(sizeof(T))",
    }
    assert given_by(cl.Program(GIVE, defines=defines)) == 16


@pytest.mark.parametrize(
    "defines",
    [{"A B": 1}, {"A": "1\n#error"}, {"A": "1 \\"}, {"A": "1 /*"}, {"A": [1]}, {3: 1}, ["A"]],
)
def test_bad_defines(defines):
    with pytest.raises((TypeError, ValueError), match="defines"):
        cl.Program(GIVE, defines=defines)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("cp1252"),
        lambda text: text.rstrip().encode(),
    ],
)
def test_files_as_users_save_them(tmp_path, save):
    quote = "'" if os.name == "nt" else '"'
    folder, shared = tmp_path / "my kernels", tmp_path / f"odd {quote}földer{quote} -DVALUE=0"
    folder.mkdir()
    shared.mkdir()
    (shared / "base.h").write_bytes(save("// é\n#define BASE \\\n 40\n"))
    (folder / "välue.h").write_bytes(save("#include <base.h>\n#define VALUE BASE + 2\n"))
    (folder / "value.h").write_bytes((folder / "välue.h").read_bytes())
    (folder / "main.cl").write_bytes(save('/* déjà vu */\n#include "value.h" // naïve\n' + GIVE))
    assert given_by(cl.Program.from_file(folder / "main.cl", include_dirs=shared)) == 42


def test_includes_follow_the_rules_of_c(tmp_path):
    files = {
        "once.h": '#pragma once\n#include "guarded.h"\nint one(void) { return 1; }',
        "guarded.h": """// x
            #ifndef G
            #define G
            #include "once.h"
            int two(void) { return 2; }
            #endif""",
        "again.h": "+ 10",
        "default.h": "#ifndef N\n#define N 0\n#endif\n+ 100\n#if 0\n#endif",
        "main.cl": """
            #if 0
            #include "once.h"
            #include "missing.h"
            #else
            #include "guarded.h"
            #endif
            #include HEADER
            /*
            #include "again.h"
            */
            constant int VALUE_ = 0
            #include "again.h"
            #include "again.h"
            #include "default.h"
            #include "default.h"
            ;
            #define VALUE one() + two() + VALUE_
        """
        + GIVE,
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert (
        given_by(cl.Program.from_file(tmp_path / "main.cl", defines={"HEADER": '"once.h"'})) == 223
    )


def test_many_headers_that_include_each_other_stay_small(tmp_path):
    for n in range(40):
        includes = "".join(f'#include "h{other}.h"\n' for other in range(40))
        (tmp_path / f"h{n}.h").write_text(f"#ifndef H{n}\n#define H{n} {n}\n{includes}#endif\n")
    source = '#include "h0.h"\n#define VALUE H39\n' + GIVE
    assert given_by(cl.Program(source, options=f'-I "{tmp_path}"')) == 39


def test_endless_includes_are_an_error(tmp_path):
    (tmp_path / "self.h").write_text('#include "self.h"\n')
    with pytest.raises(cl.BuildError, match="nested too deeply"):
        cl.Program.from_file(tmp_path / "self.h")


def test_an_error_shows_the_file_the_line_and_the_device(tmp_path, device):
    (tmp_path / "bad.h").write_text("\n\nint broken(void) { return missing; }\n")
    with pytest.raises(cl.BuildError) as caught:
        cl.Program('#include "bad.h"\n' + GIVE, defines={"A": 1}, include_dirs=[tmp_path])
    message = str(caught.value)
    assert f"{tmp_path / 'bad.h'}:3:27: error:" in message
    assert f"    int broken(void) {{ return missing; }}\n{' ' * 30}^" in message
    assert "<source>:2:" in message
    assert device.name.strip() in message
    assert (caught.value.code, "missing" in caught.value.log) == (-11, True)


def test_warnings_go_through_warnings_from_the_cache_too():
    require_warnings()
    source = f"#define VALUE 1\n{careless()}\n{GIVE}"
    for _ in range(2):
        with pytest.warns(cl.CompilerWarning, match="<source>:2:.*discards") as caught:
            program = cl.Program(source)
        assert caught[0].filename == __file__
        assert "discards" in program.build_log
        assert given_by(program) == 1


@pytest.mark.parametrize("as_on_nvidia", [False, True])
def test_the_options_for_warnings_hold_for_one_build(monkeypatch, as_on_nvidia):
    require_warnings()
    if as_on_nvidia:
        state = cl.current_context()._resource
        monkeypatch.setattr(state, "quirks", state.quirks._replace(has_sticky_warning_options=True))
    source = f"{careless()}\n#define VALUE 1\n{GIVE}"
    for _ in range(2):
        with pytest.raises(cl.BuildError, match="<source>:1:.*discards"):
            cl.Program(source, options="-Werror")
    assert given_by(cl.Program(source, options="-w")) == 1
    typed = "typedef struct { int n; } box; kernel void k(box b) {}"
    with cl.Program(typed, options="-Werror") as program:
        assert program["k"].item_sizes == (4,)  # asked by a build of our own, which is quiet
    with pytest.warns(cl.CompilerWarning, match="discards"):
        cl.Program(f"{careless()}\n#define VALUE 1\n{GIVE}").release()


def test_bad_input(tmp_path):
    (tmp_path / "wide.cl").write_text(GIVE, encoding="utf-16")
    for action, error, words in [
        (lambda: cl.Program(b"kernel"), TypeError, "from_binaries"),
        (lambda: cl.Program(tmp_path), TypeError, "from_file"),
        (lambda: cl.Program(" " * (2**26 + 1)), ValueError, "characters long"),
        (lambda: cl.Program(GIVE, include_dirs="nowhere"), NotADirectoryError, "nowhere"),
        (lambda: cl.Program(KERNELS, options="--frobnicate"), cl.BuildError, "frobnicate"),
        (lambda: cl.Program('#include "gone.h"'), cl.BuildError, "gone.h"),
        (lambda: cl.Program.from_file(tmp_path / "gone.cl"), FileNotFoundError, "gone.cl"),
        (lambda: cl.Program.from_file(tmp_path / "wide.cl"), ValueError, "saved as UTF-8"),
        (lambda: cl.Program.from_binaries(b""), ValueError, "not empty"),
        (lambda: cl.Program.from_built_in("none"), cl.UnsupportedError, "built-in kernels"),
        (lambda: cl.Program.link([]), ValueError, "at least one"),
    ]:
        with pytest.raises(error, match=words):
            action()


def test_building_later_and_again(capfd):
    with cl.Program(GIVE, build=False) as program, ints([0]) as x:
        assert program.build_info().build_status is cl.BuildStatus.NONE
        assert "not built" in repr(program)
        assert "kernel_names" not in program.info()
        with pytest.raises(cl.Error, match="has not been built"):
            program["give"]
        with pytest.raises(cl.BuildError):
            program.build()
        assert ("VALUE" in program.build_log, "not built" in repr(program)) == (True, True)
        with pytest.raises(cl.Error, match="has not been built"):
            program["give"]
        identity = hash(program)
        first = program.build("-DVALUE=1")["give"]
        second = program.build(["-DVALUE=2"])["give"]
        for kernel, expected in [(first, 1), (second, 2)]:
            kernel(1, x)
            assert x.read() == [expected]
        assert (hash(program), program.build_info().build_options) == (identity, "-DVALUE=2")
    assert first.released


def test_a_cached_program_rebuilds_from_its_source():
    for _ in range(2):
        assert given_by(cl.Program(GIVE, options="-DVALUE=5").build("-DVALUE=6")) == 6


def require_linker():
    require(not is_rusticl(), "a linker that takes the SPIR-V versions which its compiler mixes")


def test_compiling_and_linking():
    require_linker()
    user = """#include "twice.h"
        typedef short small;
        kernel void use(global int *x, small n) { *x = twice(n); }"""
    with cl.with_release() as own:
        part = own(cl.Program("int twice(int n) { return 2 * n; }", build=False)).compile()
        main = own(cl.Program(user, build=False)).compile(headers={"twice.h": "int twice(int);"})
        library = own(cl.Program.link([part], options="-create-library"))
        kinds = [program.build_info().binary_type.name for program in (part, library)]
        assert kinds == ["COMPILED_OBJECT", "LIBRARY"]
        linked, x = own(cl.Program.link([main, library])), own(ints([0]))
        linked["use"](1, x, 21)
        assert x.read() == [42]
        with pytest.raises(ValueError, match="after compile"):
            cl.Program.link([linked])


def test_linking_printf_works_or_is_refused(device):
    require_linker()
    source = """int twice(int);  /* printf */
        kernel void use(global int *x) { if (*x) SAY("%d", *x); *x = twice(21); }"""
    with cl.with_release() as own:
        part = own(cl.Program("int twice(int n) { return 2 * n; }", build=False)).compile()
        for say in ("(void)", "printf"):
            main = own(cl.Program(source, options="-w", defines={"SAY": say}, build=False))
            if say == "printf" and "NVIDIA" in device.platform.name:
                with pytest.raises(cl.UnsupportedError, match="build the sources as one"):
                    cl.Program.link([part, main.compile()])
            else:
                own(cl.Program.link([part, main.compile()]))["use"](1, x := own(ints([0])))
                assert x.read() == [42]


def test_binaries_make_the_round_trip(program):
    with cl.Program.from_binaries(program.binaries) as twin, ints([1]) as x:
        assert program.binary_sizes == tuple(map(len, program.binaries))
        twin["add"](1, x, np.int32(2))
        assert x.read() == [3]
        with pytest.raises(TypeError):
            twin["add"](1, np.int64(2), np.int32(2))


def test_without_a_signature_nothing_is_guessed(program, monkeypatch):
    require("Oclgrind" not in has("name"), "binaries without signatures")
    monkeypatch.setattr(Parameter, "info", lambda parameter: {})
    with cl.Program.from_binaries(program.binaries) as foreign, ints([1, 2]) as x:
        with pytest.raises(TypeError, match="none is guessed"):
            foreign["add"](2, x, 2)
        for wrong in [(np.int64(1), np.int32(2)), (x, x), (x, np.int64(2))]:
            with pytest.raises(TypeError):
                foreign["add"](2, *wrong)
        for typed in (np.int32(2), cl.wrap_int(2)):
            foreign["add"](2, x, typed)
        foreign["reverse"](2, x, cl.Local(8), local_size=2)
        assert x.read().tolist() == [6, 5]


def spirv_of_give():
    """`kernel void give(global int *x) { *x = c; }`, where c is specialization constant 3, or 5."""
    void, uint, pointer, signature, constant, function, x, label = range(1, 9)
    instructions = [
        (17, 4),  # Capability Addresses
        (17, 6),  # Capability Kernel
        (14, 2, 2),  # MemoryModel Physical64 OpenCL
        (15, 6, function, *struct.unpack("2I", b"give\0\0\0\0")),  # EntryPoint Kernel
        (71, constant, 1, 3),  # Decorate SpecId
        (19, void),
        (21, uint, 32, 0),
        (32, pointer, 5, uint),
        (33, signature, void, pointer),
        (50, uint, constant, 5),  # SpecConstant
        (54, void, function, 0, signature),
        (55, pointer, x),
        (248, label),
        (62, x, constant),  # Store
        (253,),  # Return
        (56,),  # FunctionEnd
    ]
    words = [0x07230203, 0x00010000, 0, 9, 0]
    for opcode, *operands in instructions:
        words += [(len(operands) + 1) << 16 | opcode, *operands]
    return np.array(words, "u4").tobytes()


def test_spirv():
    module = spirv_of_give()
    if not has("il_version"):
        with pytest.raises(cl.UnsupportedError):
            cl.Program.from_il(module)
        require(False, "SPIR-V")
    with cl.Program.from_il(module) as program:
        assert program.il == module
        assert given_by(program) == 5
    assert given_by(cl.Program.from_il(module, constants={3: np.int32(8)})) == 8
    with pytest.raises(ValueError, match="not a SPIR-V module"):
        cl.Program.from_il(b"kernel void give() {}    ")


def test_a_shared_program_is_built_once_and_goes_with_its_context(layer):
    before = layer.balance()
    with cl.with_default():
        with cl.Program.shared(GIVE, defines={"VALUE": 1}) as first:
            assert given_by(cl.Program.shared(GIVE, defines={"VALUE": 2})) == 2
        second = cl.Program.shared(GIVE, defines={"VALUE": 1})
        assert (second, given_by(second)) == (first, 1)
        lent = cl.Program.shared(GIVE, defines={"VALUE": 1})["give"]
    with ints([0]) as x, pytest.raises(cl.ReleasedError, match="of a Context"):
        lent(1, x)
    cl.current_context().pool.trim()
    settle()
    assert not layer.balance() - before


def test_a_numpy_scalar_in_defines_keeps_its_width_and_sign():
    defines = {
        "A": np.int64(100_000),
        "B": np.uint64(1),
        "C": np.uint32(1),
        "D": np.int32(-(2**31)),
    }
    checks = ["A * A == 10000000000L", "B << 40 > 0", "-C > 0", "sizeof(D) == 4", "D < 0"]
    value = " + ".join(f"({check})" for check in checks)
    assert given_by(cl.Program(GIVE, options="-w", defines=defines | {"VALUE": value})) == 5


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


TWO = {"inc/c.h": "#define VALUE 2\n"}
PREPROCESSING = {
    "has_include": ('#if __has_include("c.h")\n#include "c.h"\n#endif', TWO),
    "angle brackets": ("#include <c.h>", TWO | {"src/c.h": "#define VALUE 1\n"}),
    "beside first": ('#include "c.h"', {"inc/c.h": "#error", "src/c.h": "#define VALUE 2\n"}),
    "macro": ('#define H "x.h"\n#undef H\n#define H "c.h"\n#include H', TWO),
    "continued line": ('#include \\\n "c.h"', TWO),
    "parent folder": ('#include "../inc/c.h"', TWO),
    "line": ('#include "l.h"', {"inc/l.h": "\nenum { VALUE = __LINE__ };\n"}),
    "guard with an exception": (
        '#include "t.h"\n#define AGAIN 2\n#include "t.h"',
        {"inc/t.h": "#if !T || AGAIN\n#if T\n#define VALUE 2\n#endif\n#define T 1\n#endif"},
    ),
}


@pytest.mark.parametrize("case", PREPROCESSING)
def test_the_compiler_preprocesses_and_sees_every_edit(tmp_path, monkeypatch, case):
    main, headers = PREPROCESSING[case]
    write_files(tmp_path, {"src/main.cl": f"{main}\n{GIVE}", "elsewhere/c.h": "#error"})
    if not cl.current_context()._resource.quirks.cannot_demote_current_folder:
        monkeypatch.chdir(tmp_path / "elsewhere")
    for expected in (2, 3):
        for name, text in headers.items():
            edited = text.replace("VALUE 2", f"VALUE {expected}")
            write_files(tmp_path, {name: "\n" * (expected - 2) + edited})
            os.utime(tmp_path / name, (0, 0))
        program = cl.Program.from_file(tmp_path / "src/main.cl", include_dirs=tmp_path / "inc")
        assert given_by(program) == expected


@pytest.mark.parametrize("case", PREPROCESSING)
def test_a_header_is_never_taken_from_the_current_folder_by_mistake(tmp_path, monkeypatch, case):
    main, headers = PREPROCESSING[case]
    write_files(tmp_path, {"src/main.cl": f"{main}\n{GIVE}", "c.h": "#define VALUE 9", **headers})
    monkeypatch.chdir(tmp_path)
    context = cl.current_context()._resource
    monkeypatch.setattr(
        context, "quirks", context.quirks._replace(cannot_demote_current_folder=True)
    )
    is_hidden = case in ("has_include", "angle brackets", "macro", "continued line")
    refusal = pytest.raises(cl.UnsupportedError, match="current folder")
    with refusal if is_hidden else contextlib.nullcontext():
        assert given_by(cl.Program.from_file("src/main.cl", include_dirs="inc")) == 2


@pytest.mark.parametrize("include", ['#include "real.h"', '#define H "real.h"\n#include H'])
@pytest.mark.parametrize("fate", ["edited", "deleted"])
def test_checks_use_the_headers_as_they_were_at_the_build(tmp_path, include, fate):
    header = tmp_path / "real.h"
    header.write_text("typedef float real;")
    source = f"{include}\nkernel void put(global real *x, real a) {{ *x = a; }}"
    with cl.Program(source, include_dirs=tmp_path) as program, cl.Buffer(1, "f4") as x:
        header.write_text("typedef int real;") if fate == "edited" else header.unlink()
        program["put"](1, x, 2.5)
        assert x.read() == [2.5]


def test_options_in_a_list_keep_their_spaces(tmp_path):
    write_files(tmp_path, {"my -g folder/c.h": "#define VALUE (SUM) * 2\n"})
    folder = str(tmp_path / "my -g folder")
    for options in (["-I", folder, "-D", "SUM=1 + 2"], [f"-I{folder}", "-DSUM=1 + 2"]):
        assert given_by(cl.Program('#include "c.h"\n' + GIVE, options=options)) == 6
    with pytest.raises(ValueError, match="an item of its own"):
        cl.Program(GIVE, options=["-DVALUE=1 -DOTHER=2"])


def test_a_missing_header_of_pyopencl_s_names_its_folder():
    source = "#include <pyopencl-complex.h>\n#define VALUE cfloat_new(4, 0).real\n" + GIVE
    with pytest.raises(cl.BuildError, match="pass include_dirs=") as caught:
        cl.Program(source)
    folder = ast.literal_eval(str(caught.value).rpartition("include_dirs=")[2])
    assert given_by(cl.Program(source, include_dirs=folder, options="-w")) == 4


@pytest.mark.parametrize(
    ("code", "nbytes"),
    [
        ("kernel void k(global int *x) { int i = x[0], j = x[99]; x[i] = j; return x[5]; }", 0),
        ("void f() { local float a[999]; float b[4], c[2][3] = {{1}}; }", 40),
        ("#define N (2 * M)\n#define M 1 << 3\nvoid f() { short t[N + 1]; }", 34),
        ("enum { N = 8 }; typedef struct { int a[N]; } S; void f() { S s[4], *p; }", 136),
        ("typedef float row[16]; void f() { row a, b; }", 128),
        ("#define SCRATCH char t[7];\n", 7),
        ("void f() { int t[SIZE(3)]; }", float("inf")),
    ],
)
def test_the_estimate_of_private_memory(code, nbytes):
    assert private_bytes(code) == nbytes
