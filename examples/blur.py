"""Blur a picture, with an image and a sampler: python blur.py IN.jpg OUT.png"""

import argparse
import sys

import numpy as np
import PIL.Image
import PIL.ImageOps

import clcommons as cl

SOURCE = """
kernel void blur(read_only image2d_t in, write_only image2d_t out, sampler_t sampler,
                 constant float *weights, int radius, int2 step) {
    const int2 here = (int2)(get_global_id(0), get_global_id(1));
    float4 sum = 0;
    for (int k = -radius; k <= radius; k++)
        sum += weights[k + radius] * read_imagef(in, sampler, here + k * step);
    write_imagef(out, here, sum);
}
"""


def blur(pixels, sigma):
    """A Gaussian blur of (height, width, 4) bytes: along the rows, then along the columns."""
    radius = int(3 * sigma) + 1
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    with cl.with_release() as own:
        kernel = own(cl.Program(SOURCE))["blur"]
        image = own(cl.Image.from_array(pixels, normalized=True))
        halfway = own(image.mimic(format=cl.ImageFormat("rgba", "float")))
        rest = (
            own(cl.Sampler(addressing_mode="clamp_to_edge")),
            own(cl.wrap(weights / weights.sum(), np.float32)),
            radius,
        )
        kernel((image.width, image.height), image, halfway, *rest, (1, 0))
        kernel((image.width, image.height), halfway, image, *rest, (0, 1))
        return image.read()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input")
    parser.add_argument("output")
    parser.add_argument("--sigma", type=float, default=3, help="in pixels")
    arguments = parser.parse_args()
    if not 0 < arguments.sigma <= 1000:
        parser.error("--sigma must be above 0 and at most 1000")
    try:
        with PIL.Image.open(arguments.input) as stored, cl.with_default():
            picture = PIL.ImageOps.exif_transpose(stored)
            # Colours are weighted by their opacity, or hidden ones would bleed.
            pixels = blur(np.asarray(picture.convert("RGBA").convert("RGBa")), arguments.sigma)
        result = PIL.Image.frombytes("RGBa", picture.size, pixels.tobytes()).convert("RGBA")
        result.convert("RGBA" if picture.has_transparency_data else "RGB").save(arguments.output)
    except (OSError, ValueError, cl.Error) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
