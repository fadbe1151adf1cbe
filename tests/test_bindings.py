"""All of cl.h is bound: its commands, its constants and its errors."""

import ast
import enum
import graphlib
import pickle
import re
from pathlib import Path

import pytest
from build_layer import build_script
from support import ROOT, ints

import clcommons as cl
from clcommons.objects.query import Queryable
from clcommons.raw import dispatch, ffi, lib

ENUMS = [v for v in vars(cl).values() if isinstance(v, type) and issubclass(v, enum.Enum)]


QUERYABLE = [v for v in vars(cl).values() if isinstance(v, type) and issubclass(v, Queryable)]


# Neither members of a set nor queries. They are in `raw.lib` only.
PLAIN_CONSTANTS = re.compile(
    r"CL_(TRUE|FALSE|(NON_)?BLOCKING|VERSION_\w+|NAME_VERSION_\w+|KHRONOS_VENDOR_ID_\w+"
    r"|\w+_LIST_END|BUFFER_CREATE_TYPE_REGION|KERNEL_EXEC_INFO_\w+"
    r"|SAMPLER_(MIP_FILTER_MODE|LOD_MIN|LOD_MAX))$"
)


@pytest.fixture(scope="module")
def khronos():
    build = build_script()
    return build["read_declarations"](build["khronos_include_dir"]() / "CL/cl.h")


def test_every_command_is_bound(khronos):
    names = set(re.findall(r"\b(cl[A-Z]\w+)\s*\(", khronos))
    assert len(names) == 114
    assert names == set(dispatch.slots()) == {n for n in dir(lib) if re.match(r"cl[A-Z]", n)}


def test_every_constant_is_a_member_or_a_query(khronos):
    defined = set(re.findall(r"#define (CL_\w+)[ \t]+\S", khronos))
    assert defined <= set(dir(lib))
    members = set(re.findall(r"= lib\.(CL_\w+)", Path(cl.enums.__file__).read_text()))
    queries = {query.constant for kind in QUERYABLE for query in kind._queries.values()}
    assert len(queries) > 200
    assert {n for n in defined - members - queries if not PLAIN_CONSTANTS.match(n)} == set()


@pytest.mark.parametrize("kind", ENUMS, ids=lambda kind: kind.__name__)
def test_members_go_by_their_lower_case_names(kind):
    constants = {name.upper(): getattr(lib, name) for name in dir(lib) if name.startswith("CL_")}
    for name, member in kind.__members__.items():
        assert cl.enums.member(kind, name.lower(), "x") == member
        assert member in [value for c, value in constants.items() if c.endswith(f"_{name}")]


def test_flags_combine():
    both = cl.MemFlags.READ_ONLY | cl.MemFlags.HOST_NO_ACCESS
    for given in ("read_only|host_no_access", ["read_only", "host_no_access"], int(both)):
        assert cl.enums.member(cl.MemFlags, given, "flags") == both
    with pytest.raises(TypeError, match="flags must be a MemFlags"):
        cl.enums.member(cl.MemFlags, cl.DeviceType.GPU, "flags")


def test_errors_carry_their_code_and_call_through_pickling():
    with pytest.raises(MemoryError) as caught:
        cl.raw.check(lib.CL_MEM_OBJECT_ALLOCATION_FAILURE, "clCreateBuffer")
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, cl.OutOfMemoryError)
    assert (error.code, error.call) == (-4, "clCreateBuffer")
    assert "CL_MEM_OBJECT_ALLOCATION_FAILURE (-4)" in str(error)
    assert type(cl.OutOfMemoryError.__new__(cl.OutOfMemoryError)) is cl.OutOfMemoryError  # as Dask


def test_raw_calls_work_on_extracted_handles(queue):
    with ints([4, 5]) as x:
        out = ffi.new("int[2]")
        arguments = (cl.extract(queue), cl.extract(x), True, 0, 8, out, 0, ffi.NULL, ffi.NULL)
        cl.raw.check(lib.clEnqueueReadBuffer(*arguments))
        assert list(out) == [4, 5]


def test_no_union_is_built_to_test_a_type():
    """From Python 3.14 on that takes microseconds, as much as a whole command."""
    classes = [
        (path.name, node.args[1])
        for path in (ROOT / "src").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "isinstance"
    ]
    assert classes
    assert [name for name, given in classes if isinstance(given, ast.BinOp)] == []


def test_no_modules_import_each_other():
    """Imports inside functions and under `TYPE_CHECKING` count too."""
    files = {
        ".".join(path.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in (ROOT / "src").rglob("*.py")
    }
    graph = {module: set() for module in files}
    for module, path in files.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                parts = [f"{node.module}.{alias.name}" for alias in node.names]
                graph[module] |= {part if part in files else node.module for part in parts}
            elif isinstance(node, ast.Import):
                graph[module] |= {alias.name for alias in node.names}
    assert "clcommons.raw.loader" in graph["clcommons.raw"]
    graphlib.TopologicalSorter(graph).prepare()
