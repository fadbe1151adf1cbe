"""Drivers, platforms, devices and contexts."""

import copy
import ctypes
import re
import subprocess
import types

import numpy as np
import pytest
from build_layer import CC
from support import KERNELS, has, ints, on_linux, output_of, require, settle

import clcommons as cl
from clcommons.devices import discovery
from clcommons.objects import workers
from clcommons.raw import ffi, lib, loader

REPORT = """
    try:
        print(cl.best_device().platform.name)
    except cl.NoDeviceError as error:
        print(error)
"""


def test_devices_belong_to_platforms(device):
    assert device in cl.devices()
    assert device in cl.devices(device.type & ~cl.DeviceType.DEFAULT, device.platform)
    assert device.platform in cl.platforms()
    assert cl.devices("custom") == [] or "Oclgrind" in device.name
    with pytest.raises(ValueError, match="type must be one of default, cpu, gpu"):
        cl.devices("tpu")


def test_root_devices_and_platforms_cannot_be_released(device):
    for thing in (device, device.platform):
        with thing:
            thing.retain().release()
        assert not thing.released
        assert thing.name in repr(thing)
        assert type(thing).from_int_ptr(thing.int_ptr) == copy.deepcopy(thing) == thing
        with pytest.raises(AttributeError):
            thing.name = "other"


def test_a_gpu_comes_first(monkeypatch):
    monkeypatch.delenv("CLCOMMONS_DEVICE", raising=False)
    assert cl.best_device() in (cl.devices("gpu") or cl.devices())
    if not cl.devices("gpu"):
        with pytest.raises(cl.NoDeviceError, match="no device of type 'gpu'"), cl.with_gpu():
            pass


def test_the_environment_chooses_the_device(monkeypatch):
    for index, platform in enumerate(cl.platforms()):
        for first in cl.devices(platform=platform)[:1]:
            for wish in (f"{index}:0", first.name[1:].upper(), platform.name.lower()):
                monkeypatch.setenv("CLCOMMONS_DEVICE", wish)
                assert cl.best_device().platform == platform
    for wish in ("9:9", "abacus"):
        monkeypatch.setenv("CLCOMMONS_DEVICE", wish)
        with pytest.raises(cl.NoDeviceError, match=f"CLCOMMONS_DEVICE={wish}. There are:\n  .:0"):
            cl.best_device()


def test_a_broken_driver_is_explained(tmp_path):
    (tmp_path / "text.so").write_text("not a library")
    for path, reason in [
        (tmp_path / "missing.so", "No such file|Could not find|no such file"),
        (tmp_path / "text.so", "too short|WinError 193|mach-o"),
        (np._core._multiarray_umath.__file__, "not an OpenCL library"),
    ]:
        message = output_of(REPORT, CLCOMMONS_DRIVER=path)
        assert f"CLCOMMONS_DRIVER={path}" in message
        assert re.search(reason, message)
        assert "pocl-opencl-icd" in message


def test_raw_calls_without_a_driver_fail_cleanly():
    script = """
        from clcommons.raw import check, ffi, lib
        try:
            check(lib.clGetPlatformIDs(0, ffi.NULL, ffi.new("cl_uint *")))
        except cl.NoDeviceError:
            print("refused")
    """
    assert output_of(script, CLCOMMONS_DRIVER="/nowhere") == "refused"


@on_linux
def test_the_cpu_extra_is_the_fallback_and_loads_nothing_from_the_current_folder(tmp_path):
    hidden = {"CLCOMMONS_DRIVER": None, "CLCOMMONS_DEVICE": None, "OCL_ICD_FILENAMES": None}
    (tmp_path / "plant.c").write_text(
        "#include <stdlib.h>\n__attribute__((constructor)) static void run(void) { abort(); }"
    )
    for name in ("libz.so.1", "libdl.so.2", "librt.so.1", "libgcc_s.so.1", "libstdc++.so.6"):
        subprocess.run([CC, "-shared", "-fPIC", "plant.c", "-o", name], cwd=tmp_path, check=True)
    (tmp_path / "vendors").mkdir()
    message = output_of(REPORT, cwd=tmp_path, OCL_ICD_VENDORS=tmp_path / "vendors", **hidden)
    try:
        loader.cpu_extra_path()
    except OSError:
        assert "the [cpu] extra: not installed" in message
    else:
        assert message == "Intel(R) OpenCL"


def test_a_missing_entry_point_is_unsupported(device, monkeypatch):
    monkeypatch.setattr(lib.clc_table, "clUnloadPlatformCompiler", ffi.NULL)
    with pytest.raises(cl.UnsupportedError, match="lacks this entry point") as caught:
        device.platform.unload_compiler()
    assert caught.value.call == "clUnloadPlatformCompiler"


def test_the_extension_exports_no_opencl():
    assert not hasattr(ctypes.CDLL(cl._native.__file__), "clFinish")


def test_contexts_from_devices_and_from_a_type(device):
    with cl.Context([device, device]) as context:
        assert (context.devices, context.num_devices) == ((device,), 1)
        assert context.platform == device.platform
        assert context.queue is context.queue
        assert context.queue.device == device
    with cl.Context.from_type("all", device.platform) as context:
        assert list(context.devices) == cl.devices(platform=device.platform)
    with pytest.raises(ValueError, match="at least one"):
        cl.Context([])
    with pytest.raises(TypeError, match="must be a Device"):
        cl.Context("gpu")


@pytest.mark.parametrize("how", [{"equally": 1}, {"counts": [1, 1]}])
def test_sub_devices_share_a_job(device, how):
    if device.partition_max_sub_devices < 2 or not device.partition_properties:
        with pytest.raises((cl.UnsupportedError, ValueError)):
            device.partition(**how)
        require(False, "partitioning")
    with cl.with_release(device.partition(**how)) as parts:
        assert {(p.max_compute_units, p.parent_device) for p in parts} == {(1, device)}
        with cl.with_default(parts[:2]), cl.with_release() as own:
            assert cl.current_context().devices == tuple(parts[:2])
            add, x = own(cl.Program(KERNELS))["add"], own(ints(np.arange(512)))
            for part, half in zip(parts, (x[:256], x[256:]), strict=False):
                add(256, half, 5, queue=own(cl.Queue(device=part)))
            assert np.array_equal(x.read(), np.arange(512) + 5)
    assert all(part.released for part in parts)


def test_partition_checks_its_arguments(device):
    with pytest.raises(TypeError, match="exactly one"):
        device.partition()
    with pytest.raises(ValueError, match="equally must be 1 or more"):
        device.partition(equally=0)
    with pytest.raises((ValueError, cl.UnsupportedError)):
        device.partition(counts=[10**6])


def test_timers(device):
    if not device.platform.info().get("host_timer_resolution"):
        with pytest.raises(cl.UnsupportedError):
            device.timers()
    else:
        assert device.timers()[1] <= device.timers()[1]


def test_a_build_follows_an_unloaded_compiler(queue):
    queue.device.platform.unload_compiler()
    with cl.Program("kernel void late(global int *x) { *x = 3; }") as program, ints([0]) as x:
        program["late"](1, x)
        assert x.read() == [3]
    assert has("compiler_available")


def test_a_context_keeps_its_sub_devices(device):
    require(device.partition_max_sub_devices > 1 and device.partition_properties, "partitioning")
    with cl.Context(device.partition(equally=1)[0]) as context, cl.wrap([1], context=context) as x:
        assert (context.devices[0].max_compute_units, x.enqueue_read().result()) == (1, [1])


def test_a_sub_device_outlives_an_event_that_the_driver_releases_late(device):
    require(device.partition_max_sub_devices > 1 and device.partition_properties, "partitioning")
    require(device.platform.name == "Portable Computing Language", "PoCL")
    script = """
        from clcommons.raw import lib
        with cl.with_release(cl.best_device().partition(equally=1)) as parts:
            with cl.with_default(parts[0]), ints([1]) as x, x.enqueue_fill(2) as event:
                event.wait()
                lib.clRetainEvent(late := event.extract())
        time.sleep(0.1)
        print(lib.clReleaseEvent(late))
    """
    assert output_of(script, MALLOC_PERTURB_=165) == "0"  # glibc then overwrites freed memory


def test_a_context_of_sub_devices_is_released_though_a_query_fails(device, layer, monkeypatch):
    require(device.partition_max_sub_devices > 1 and device.partition_properties, "partitioning")
    require(device.platform.name == "Portable Computing Language", "PoCL")
    settle()
    before, warnings = layer.balance(), []
    monkeypatch.setattr(workers, "warn", warnings.append)  # they come from another thread
    with cl.with_release(device.partition(equally=1)) as parts:
        context = cl.Context(parts[0])
        layer.fail_call(1)
        context.release()
        settle()
    assert (layer.failed_call(), len(warnings)) == ("clGetContextInfo", 1)
    assert layer.balance() == before


def test_importing_loads_no_driver_and_nothing_optional():
    script = """
        import subprocess
        check = (
            "import sys, clcommons; print(clcommons.raw.loader.loaded,"
            " {'asyncio', 'pyopencl', 'pytest', 'importlib.metadata', 'clcommons.algorithms'}"
            " & set(sys.modules))"
        )
        subprocess.run([sys.executable, "-c", check], check=True)
    """
    assert output_of(script, CLCOMMONS_DRIVER="/nowhere") == "False set()"


def test_a_discrete_gpu_comes_before_an_integrated_one(monkeypatch):
    def gpu(units, is_integrated, vendor=0x10DE):
        return types.SimpleNamespace(
            type=cl.DeviceType.GPU, available=True, host_unified_memory=is_integrated,
            max_compute_units=units, max_clock_frequency=1500, global_mem_size=1 << 33,
            vendor_id=vendor,
        )  # fmt: skip

    monkeypatch.delenv("CLCOMMONS_DEVICE", raising=False)
    monkeypatch.setattr(discovery, "devices", lambda *_: [gpu(96, True), gpu(20, False)])
    assert cl.best_device().max_compute_units == 20
    monkeypatch.setattr(discovery, "devices", lambda *_: [gpu(128, False, 0x8086), gpu(46, False)])
    assert cl.best_device().max_compute_units == 46  # Intel counts execution units


EMPTY_LOADER = """
#include <stdlib.h>
#include <string.h>
int clGetPlatformIDs(unsigned room, void **platforms, unsigned *count) {
    strtok(getenv("OCL_ICD_FILENAMES"), ":");  /* as the Khronos loader does */
    if (platforms) *platforms = platforms;
    *count = 1;
    return 0;
}
int clGetDeviceIDs() { return -1; }
"""


@on_linux
def test_a_loader_without_devices_hides_nothing_and_changes_no_variable(tmp_path):
    (tmp_path / "loader.c").write_text(EMPTY_LOADER)
    subprocess.run([CC, "-shared", "-fPIC", "loader.c", "-o", "l.so"], cwd=tmp_path, check=True)
    script = f"""
        cl.raw.loader.SYSTEM_LOADER = {str(tmp_path / "l.so")!r}
        cl.raw.loader.load()
        print(*cl.raw.loader.attempts, flush=True)
        os.system("echo $OCL_ICD_FILENAMES")
    """
    said = output_of(script, CLCOMMONS_DRIVER=None, OCL_ICD_FILENAMES="first:second")
    assert "none of its platforms has a device the [cpu] extra: " in said
    assert said.endswith("first:second")
