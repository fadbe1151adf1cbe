"""The program cache on disk."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ints, on_posix, output_of, require

import clcommons as cl
from clcommons.programs.build import cache, compiler

pytestmark = pytest.mark.usefixtures("queue")

SOURCE = "typedef short small; kernel void add(global int *x, small n) { *x += n + EXTRA; }"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CLCOMMONS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compilations(monkeypatch):
    texts, original = [], compiler.from_text
    monkeypatch.setattr(compiler, "from_text", lambda s, t: texts.append(t) or original(s, t))
    return texts


def result(source=SOURCE, **options):
    with cl.Program(source, **options or {"defines": {"EXTRA": 0}}) as program, ints([1]) as x:
        program["add"](1, x, 2)
        with pytest.raises(OverflowError, match="`small n`"):
            program["add"](1, x, 2**15)
        assert program.source == source
        return x.read()[0]


def is_left_to_the_driver():
    """PoCL's own cache is quicker than asking it for binaries."""
    return "Portable" in cl.current_platform().name


def test_a_hit_compiles_nothing_and_keeps_the_signature(folder, compilations):
    assert (result(), len(compilations)) == (3, 2)  # the program, and the question about `small`
    assert (result(), len(compilations)) == (3, 2 + is_left_to_the_driver())


@on_posix
def test_only_its_owner_may_use_the_cache(folder):
    result()
    assert folder.stat().st_mode & 0o777 == 0o700
    assert {entry.stat().st_mode & 0o777 for entry in folder.iterdir()} == {0o600}


def test_the_key_covers_defines_options_and_includes(tmp_path):
    header = tmp_path / "extra.h"
    for extra in (10, 20):
        header.write_text(f"#define EXTRA {extra}")
        os.utime(header, (0, 0))
        assert result('#include "extra.h"\n' + SOURCE, include_dirs=tmp_path) == 3 + extra
        assert result(options=f"-DEXTRA={extra}") == 3 + extra


def test_a_header_that_a_macro_names_is_not_cached(folder, tmp_path):
    (tmp_path / "extra.h").write_text("#define EXTRA 1")
    assert result('#define H "extra.h"\n#include H\n' + SOURCE, include_dirs=tmp_path) == 4
    assert not folder.exists()


def test_a_build_on_pocl_asks_for_no_binaries(monkeypatch):
    require(is_left_to_the_driver(), "PoCL's cache")
    monkeypatch.delattr(compiler, "binaries_of")
    assert result() == 3


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"short", b"ulong") + b"\0"),
        pytest.param(lambda path: path.chmod(0o666), marks=on_posix),
        lambda path: (path.unlink(), path.mkdir()),
        pytest.param(lambda path: (path.unlink(), os.mkfifo(path)), marks=on_posix),
    ],
)
def test_damage_is_a_miss(folder, compilations, damage):
    result()
    for entry in list(folder.iterdir()):
        damage(entry)
    assert (result(), len(compilations)) == (3, 4)


def test_another_format_is_a_miss(compilations, monkeypatch):
    result()
    monkeypatch.setattr(cache, "FORMAT", cache.FORMAT + 1)
    assert (result(), len(compilations)) == (3, 4)


def test_a_cache_that_cannot_be_written_is_no_error(folder):
    folder.write_text("in the way")
    assert (result(), folder.read_text()) == (3, "in the way")


def test_the_size_is_capped_and_other_files_are_spared(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 3500)
    folder.mkdir()
    (folder / "notes.txt").write_text("mine" * 2000)
    for age, key in enumerate("abc"):
        cache.store(key, None, [bytes(1000)])
        os.utime(folder / f"{key}.clcommons", (age, age))
    assert cache.load("a") == (None, [bytes(1000)])
    cache.store("d", None, [bytes(1000)])
    assert sorted(path.stem for path in folder.iterdir()) == ["a", "c", "d", "notes"]


def test_processes_may_write_at_once():
    script = """
        with cl.with_default(), cl.Program(KERNELS) as p, ints([1]) as x:
            p["add"](1, x, 2)
            print(x.read()[0])
    """
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(output_of, [script] * 4)) == ["3"] * 4
