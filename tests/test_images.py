"""Images and samplers."""

import numpy as np
import pytest
from support import is_simulator, require

import clcommons as cl

pytestmark = pytest.mark.usefixtures("queue")

RGBA = cl.ImageFormat("rgba", "signed_int32")
KINDS = {
    "image1d": ((7,), False, "i"),
    "image2d": ((5, 7), False, "(int2)(i % 7, i / 7)"),
    "image3d": ((3, 5, 7), False, "(int4)(i % 7, i / 7 % 5, i / 35, 0)"),
    "image1d_array": ((5, 7), True, "(int2)(i % 7, i / 7)"),
    "image2d_array": ((3, 5, 7), True, "(int4)(i % 7, i / 7 % 5, i / 35, 0)"),
}
SOURCE = (
    "".join(
        f"""kernel void dump_{kind}(read_only {kind}_t image, sampler_t sampler,
                global int4 *out) {{
        int i = get_global_id(0);
        out[i] = read_imagei(image, sampler, {place});
    }}"""
        for kind, (_, _, place) in KINDS.items()
    )
    + """
kernel void dump_buffer(read_only image1d_buffer_t image, global int4 *out) {
    out[get_global_id(0)] = read_imagei(image, (int)get_global_id(0));
}
kernel void sample(read_only image2d_t image, sampler_t sampler, float2 at, global float *out) {
    *out = read_imagef(image, sampler, at).x;
}
kernel void paint(write_only image2d_t image) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imagef(image, at, (float4)(at.x, at.y, 0, 255) / 255);
}"""
)


@pytest.fixture(scope="module")
def kernels(shared_context):
    with cl.Program(SOURCE, context=shared_context) as program:
        yield {name: program[name] for name in program}


def pixels(shape):
    return np.arange(np.prod(shape) * 4, dtype="i4").reshape(*shape, 4)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_image_takes_every_verb(kernels, kind):
    shape, layered, _ = KINDS[kind]
    model, inner = pixels(shape), (slice(1, -1),) * len(shape)
    corner = tuple(slice(0, length - 2) for length in shape)
    with cl.with_release() as own:
        image = own(cl.Image.from_array(model, RGBA, array=layered))
        assert (image.shape, image.type.name.lower(), image.width) == (shape, kind, 7)
        assert np.array_equal(image[inner].read(), model[inner])

        image[corner].write(-model[inner])
        model[corner] = -model[inner]
        image[..., -1].fill((1, 2, 3, 4))
        model[..., -1, :] = (1, 2, 3, 4)
        image[inner].copy_from(image[corner])
        model[inner] = model[corner].copy()
        with image[inner].mmap() as mapped:
            assert np.array_equal(mapped, model[inner])
            mapped[..., 0] = model[(*inner, 0)] = 77

        twin, out = own(image.mimic()), own(cl.Buffer(model.shape, "i4"))
        twin.copy_from(image)
        kernels[f"dump_{kind}"](twin.size, twin, own(cl.Sampler()), out)
        assert np.array_equal(out.read(), model)

        out.fill(0)
        out[inner].copy_from(image[inner])
        twin[corner].copy_from(out[inner])
        assert np.array_equal(twin[corner].enqueue_read().result(), model[inner])


def test_every_supported_format_keeps_its_pixels():
    formats = cl.current_context().image_formats()
    assert cl.ImageFormat("rgba", "unorm_int8") in formats
    for format in formats:
        if is_simulator() and format.channel_order.name.endswith("X"):
            continue  # it leaves the padding channel out, and is refused
        with cl.Image((3, 5), format) as image:
            assert image.element_size == format.channels * format.dtype.itemsize, format
            model = np.arange(15 * format.channels).astype(format.dtype)
            image.write(model)
            model = model.reshape(image.read().shape)
            model[1, 1:3] = np.arange(90, 90 + format.channels)
            image[1, 1:3].fill(np.arange(90, 90 + format.channels))
            assert np.array_equal(image.read(), model), format


def test_every_core_format_has_a_layout():
    sizes = {order.name: cl.ImageFormat(order, "unorm_int8").channels for order in cl.ChannelOrder}
    assert [sizes[name] for name in ("A", "RX", "SRGB", "SRGBX", "LUMINANCE")] == [1, 2, 3, 4, 1]
    assert {cl.ImageFormat("rgb", kind).dtype.itemsize for kind in cl.ChannelType} == {1, 2, 4}


def test_kernels_write_images(kernels):
    with cl.Image((2, 3), cl.ImageFormat("rgba", "unorm_int8"), "write_only") as image:
        kernels["paint"]((3, 2), image)
        assert image.read()[1, 2].tolist() == [2, 1, 0, 255]
        image.fill((1.0, 0.2, 0.0, 1.0))
        assert image.read()[0, 0].tolist() == [255, 51, 0, 255]


@pytest.mark.parametrize(
    ("settings", "at", "expected"),
    [
        ((False, "clamp_to_edge", "nearest"), (9, 0), 30),
        ((False, "clamp", "nearest"), (9, 0), 0),
        ((False, "clamp_to_edge", "linear"), (1, 0.5), 20),
        ((False, "none", "nearest"), (0, 1), 50),
        ((True, "repeat", "nearest"), (1.25, 0.25), 10),
        ((True, "mirrored_repeat", "nearest"), (1.25, 0.25), 30),
    ],
)
def test_samplers(kernels, settings, at, expected):
    with cl.with_release() as own:
        image = own(cl.Image.from_array(np.float32([[10, 30], [50, 70]])))
        sampler, out = own(cl.Sampler(*settings)), own(cl.Buffer(1, "f4"))
        assert sampler.addressing_mode.name.lower() == settings[1]
        kernels["sample"](1, image, sampler, at, out)
        assert out.read()[0] == pytest.approx(expected, abs=0.1)


def test_an_image_over_a_buffer(kernels):
    model = pixels((6,))
    with (
        cl.wrap(model) as source,
        cl.Image.from_buffer(source, RGBA) as image,
        source.mimic() as out,
    ):
        assert image.buffer == source
        source[0].fill(9)
        model[0] = 9
        source.release()
        kernels["dump_buffer"](6, image, out)
        assert np.array_equal(out.read(), model)
        assert np.array_equal(image.read(), model)


@pytest.mark.parametrize("start", [0, 64])
def test_an_image_over_a_buffer_takes_every_verb(device, start):
    model, part = pixels((80,)), -pixels((5,))
    with cl.with_release() as own:
        whole, linear = own(cl.wrap(model)), own(cl.wrap(part))
        if start and device.platform.name == "Portable Computing Language":
            with pytest.raises(cl.UnsupportedError, match="whole buffers"):
                cl.Image.from_buffer(whole[start:], RGBA)
            require(False, "images of slices")
        image, seen = own(cl.Image.from_buffer(whole[start:], RGBA)), model[start:]
        image[0].fill((1, 2, 3, 4))
        seen[0] = (1, 2, 3, 4)
        for other in (
            own(cl.Image.from_array(part, RGBA)),
            own(cl.Image.from_buffer(linear, RGBA)),
            linear,
        ):
            image[1:6].copy_from(other)
            seen[1:6] = other.read()
            image[4:9].copy_from(image[:5])
            seen[4:9] = seen[:5].copy()
            other.copy_from(image[3:8])
            assert np.array_equal(other.read(), seen[3:8])
        assert np.array_equal(whole.read(), model)


def test_formats_follow_the_array():
    for data, options, expected in [
        (np.zeros((2, 3, 4), "u1"), {}, ("rgba", "unsigned_int8")),
        (np.zeros((2, 3, 4), "u1"), {"normalized": True}, ("rgba", "unorm_int8")),
        (np.zeros((2, 3), "f4").T, {}, ("r", "float")),
    ]:
        with cl.Image.from_array(data, **options) as image:
            assert (image.format, image.shape) == (cl.ImageFormat(*expected), data.shape[:2])


def test_an_empty_image():
    with cl.Image((0, 3), RGBA) as image:
        image.fill(1)
        assert image.read().shape == (0, 3, 4)


def test_bad_images_are_explained(kernels):
    with cl.with_release() as own:
        image, sampler = own(cl.Image((4, 4), RGBA, "read_only")), own(cl.Sampler())
        out, dump = own(cl.Buffer((16, 4), "i4")), kernels["dump_image2d"]
        other = own(cl.Image((4, 4), cl.ImageFormat("rgba", "float")))
        for action, error, words in [
            (lambda: cl.Image((1, 10**9), RGBA), ValueError, "image2d_max_width is"),
            (lambda: cl.Image((1, 1, 1, 1), RGBA), ValueError, "1 to 3 axes"),
            (lambda: cl.Image(4, "rgba"), TypeError, "ImageFormat"),
            (lambda: cl.Image(4, cl.ImageFormat("argb", "float")), cl.UnsupportedError, "formats"),
            (lambda: cl.Image.from_array(np.zeros((2, 2, 3), "u1")), ValueError, "add a fourth"),
            (lambda: cl.Image.from_array(np.zeros((2, 2))), TypeError, "not float64"),
            (lambda: cl.Sampler(False, "repeat"), ValueError, "normalized_coords"),
            (lambda: image[::2], ValueError, "step"),
            (lambda: image.fill((1, 2)), ValueError, "1 or 4"),
            (lambda: image.copy_from(other), TypeError, "source has ImageFormat"),
            (lambda: dump(16, out, sampler, out), TypeError, "takes an Image"),
            (lambda: dump(16, image, 0, out), TypeError, "takes a Sampler"),
            (lambda: dump(16, image, sampler, image), TypeError, "takes a Buffer"),
            (lambda: dump(16, image[1:], sampler, out), ValueError, "whole image"),
            (lambda: kernels["dump_image3d"](1, image, sampler, out), TypeError, "image2d_t"),
            (lambda: kernels["paint"]((1, 1), image), ValueError, "read_only"),
        ]:
            with pytest.raises(error, match=words):
                action()
