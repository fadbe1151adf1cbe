"""The examples, run as a user runs them."""

import numpy as np
import PIL.Image
import pytest
from support import ROOT, is_simulator, require, run_python


def run(name, *arguments):
    done = run_python(ROOT / "examples" / name, *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("size", [0, 5, 70_000_000])
def test_histogram(tmp_path, device, size):
    size = min(size, 70_000) if is_simulator() else size
    path = tmp_path / "my data.bin"
    path.write_bytes((b"aab\xff\0" * (size // 5))[:size])
    output = run("histogram.py", path)
    assert f"device: {device.name.strip()}" in output
    assert f"{size:,} bytes, {4 if size else 0} different; NumPy agrees" in output
    assert not size or f"'a'    {2 * size // 5:>15,}" in output
    assert output.endswith("live objects: {}\n")


@pytest.mark.parametrize("name", ["gone", ""])
def test_histogram_of_what_cannot_be_read(tmp_path, name):
    with pytest.raises(OSError) as reason:
        (tmp_path / name).read_bytes()
    done = run_python(ROOT / "examples/histogram.py", tmp_path / name)
    assert done.returncode == 1
    assert done.stderr.startswith(f"cannot read {tmp_path / name}: {reason.value.strerror}")


def test_blur(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (12, 17, 3), np.uint8)
    PIL.Image.fromarray(pixels).save(tmp_path / "in.png")
    run("blur.py", tmp_path / "in.png", tmp_path / "out.png", "--sigma", 1)
    weights = np.exp(-0.5 * np.arange(-4, 5) ** 2)
    expected = np.pad(pixels, [(4, 4), (4, 4), (0, 0)], "edge").astype(float)
    for axis in (0, 1):
        expected = np.apply_along_axis(
            np.convolve, axis, expected, weights / weights.sum(), "valid"
        )
    with PIL.Image.open(tmp_path / "out.png") as result:
        assert np.abs(np.asarray(result) - expected).max() <= 1


@pytest.mark.parametrize(("shape", "dtype"), [((9, 12, 3), np.uint8), ((9, 12), np.uint16)])
def test_edges(tmp_path, shape, dtype):
    pixels = np.full(shape, np.iinfo(dtype).max // 4, dtype)
    pixels[:, 6:] *= 3
    pixels[4, 2] = 0  # a speckle, which is no edge
    PIL.Image.fromarray(pixels).save(tmp_path / "in.png")
    run("edges.py", tmp_path / "in.png", tmp_path / "out.png")
    with PIL.Image.open(tmp_path / "out.png") as result:
        assert np.asarray(result).tolist() == [[0] * 5 + [198] * 2 + [0] * 5] * 9


def test_mandelbrot(tmp_path):
    run("mandelbrot.py", tmp_path / "out.png", "--width", 40)
    with PIL.Image.open(tmp_path / "out.png") as result:
        is_inside = ~np.asarray(result).any(axis=2)
    assert is_inside.shape == (30, 40)
    assert 1.4 < is_inside.sum() * (3 / 40) ** 2 < 1.7  # the set's area is about 1.51


@pytest.mark.parametrize(
    "command",
    [("matmul.py", 20), ("pipeline.py", 64), ("many_devices.py",), ("dask_workers.py",)],
    ids=str,
)
def test_examples_that_check_themselves(command):
    if command == ("dask_workers.py",):
        pytest.importorskip("distributed")
    assert "NumPy agrees" in run(*command)


def test_scikit_learn(device):
    require(device.double_fp_config and not is_simulator(), "doubles and speed")
    pytest.importorskip("sklearn")
    assert "NumPy agrees" in run("scikit_learn.py", 500)
