"""The `clcommons` command."""

import json
import re

import pytest
from support import ROOT, careless, is_emulated, is_rusticl, require, run_python

import clcommons as cl
from clcommons import selftest
from clcommons.cli import main
from clcommons.programs.build import cache

pytestmark = pytest.mark.filterwarnings("default")


def test_devices(capfd, device):
    assert main(["devices"]) == 0
    (default,) = [line for line in capfd.readouterr().out.splitlines()[1:-1] if line[0] == "*"]
    assert device.name.strip() in default
    assert main(["devices", "--json"]) == 0
    listed = {entry["name"]: entry for entry in json.loads(capfd.readouterr().out)}[device.name]
    assert listed["max_work_item_sizes"] == list(device.max_work_item_sizes)
    assert listed["platform"]["name"] == device.platform.name
    assert "inf_nan" in listed["single_fp_config"]


def test_doctor(device):
    done = run_python("-m", "clcommons", "doctor")
    assert done.returncode == 0
    assert "in use" in done.stdout
    assert re.search(f"{re.escape(device.name.strip())} .*: runs a kernel", done.stdout)


def test_doctor_with_a_wish_that_no_device_meets():
    done = run_python("-m", "clcommons", "doctor", CLCOMMONS_DEVICE="abacus")
    assert (done.returncode, "runs a kernel" in done.stdout) == (1, True)
    assert "no device matches CLCOMMONS_DEVICE=abacus" in done.stderr


def test_doctor_without_a_driver():
    done = run_python("-m", "clcommons", "doctor", CLCOMMONS_DRIVER="/nowhere.so")
    assert done.returncode == 1
    assert "CLCOMMONS_DRIVER=/nowhere.so: " in done.stderr
    assert "[cpu] extra" in done.stderr


def test_the_full_doctor(device):
    require(not is_emulated(), "the speed for the doctor's time limit")
    done = run_python("-m", "clcommons", "doctor", "--full")
    assert done.returncode == 0, done.stdout
    assert re.search(f"{re.escape(device.name.strip())} .*: passes every check", done.stdout)
    assert all(f"    {name}: ok" in done.stdout for name in selftest.CHECKS)


def test_a_check_that_fails_does_not_stop_the_rest(capfd, monkeypatch):
    monkeypatch.setattr(cl.Buffer, "fill", lambda self, value: None)
    assert selftest.main(["transfers", "a kernel"]) == 1
    assert re.fullmatch(
        "transfers: FAILS: .*Mismatched.*\na kernel: ok.*\n", capfd.readouterr().out
    )


@pytest.mark.parametrize(
    ("ending", "verdict"),
    [("os._exit(9)", "exit status 9"), ("time.sleep(99)", "no result in 5 s")],
)
def test_doctor_with_a_device_that_crashes_or_hangs(capfd, monkeypatch, ending, verdict):
    script = f"import os, time; print('sorts: ', end='', flush=True); {ending}"
    monkeypatch.setattr("clcommons.doctor._SELF_TEST", ["-c", script])
    monkeypatch.setattr("clcommons.doctor._SECONDS", 5)
    assert main(["doctor", "--full"]) == 1
    output = capfd.readouterr().out
    assert f"sorts: FAILS: {verdict}" in output
    assert "No device works. Install" in output


def test_build(capfd, tmp_path):
    assert main(["build", str(ROOT / "examples/mandelbrot.cl")]) == 0
    expected = "mandelbrot(global ushort *steps, float2 corner, float pixel, ushort limit)\n"
    assert capfd.readouterr().out == expected

    path = tmp_path / "k.cl"
    path.write_text(careless() + "\nkernel void k(global int *x) {\n  *x = A + B;\n}\n")
    assert main(["build", str(path), "-DA=1 + 2", "-D", "B"]) == 0
    assert f"{path}:1:72: warning:" in capfd.readouterr().err or is_rusticl()
    assert main(["build", str(path), "-DA=1"]) == 1
    assert f"{path}:3:12: error:" in capfd.readouterr().err
    path.write_text("int one(void) { return 1; }")
    assert (main(["build", str(path)]), "no kernels" in capfd.readouterr().err) == (0, True)
    assert main(["build", str(tmp_path / "gone.cl")]) == 1
    assert "No such file" in capfd.readouterr().err


def test_cache(capfd, tmp_path, monkeypatch):
    monkeypatch.setenv("CLCOMMONS_CACHE_DIR", str(tmp_path))
    (tmp_path / "mine.txt").touch()
    cache.store("key", None)
    for action, count in [("show", 1), ("clear", 0)]:
        assert main(["cache", action]) == 0
        assert f"{tmp_path}: {count} entries" in capfd.readouterr().out
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]
