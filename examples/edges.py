"""Draw the edges of a picture, with arrays and a kernel: python edges.py IN.jpg OUT.png"""

import argparse
import sys

import numpy as np
import PIL.Image
import PIL.ImageOps

import clcommons as cl
import clcommons.array as xp

# A median of nine removes speckles and keeps edges. It is awkward in arrays, and easy as a kernel.
SOURCE = """
kernel void median(global const float *in, global float *out) {
    const int x = get_global_id(0), y = get_global_id(1), width = get_global_size(0);
    float seen[9];
    for (int n = 0; n < 9; n++) {
        const float value = in[(size_t)(y + n / 3) * (width + 2) + x + n % 3];
        int place = n;
        for (; place && seen[place - 1] > value; place--) seen[place] = seen[place - 1];
        seen[place] = value;
    }
    out[(size_t)y * width + x] = seen[4];
}
"""


def padded(image):
    """The image with its outer rows and columns repeated once."""
    image = xp.concat([image[:1], image, image[-1:]])
    return xp.concat([image[:, :1], image, image[:, -1:]], axis=1)


def edges(pixels):
    """The strength of the edges in (height, width, channels) numbers, as bytes."""
    grey = xp.asarray(pixels).astype(xp.float32).mean(2)
    smooth = xp.empty_like(grey)
    with cl.Program(SOURCE) as program:
        program["median"](grey.shape[::-1], padded(grey), smooth)
    around = padded(smooth)
    strength = xp.hypot(around[1:-1, 2:] - around[1:-1, :-2], around[2:, 1:-1] - around[:-2, 1:-1])
    white = xp.maximum(strength.mean() + 3 * strength.std(), 1e-30)
    return np.asarray(xp.round(255 * xp.minimum(strength / white, 1)).astype(xp.uint8))


def read_pixels(path):
    with PIL.Image.open(path) as stored:
        picture = PIL.ImageOps.exif_transpose(stored)
    if picture.mode.startswith(("I", "F")):  # RGB would clip greys of more than 8 bits
        return np.asarray(picture, np.float32)[..., None]
    paper = PIL.Image.new("RGBA", picture.size, "white")
    return np.asarray(PIL.Image.alpha_composite(paper, picture.convert("RGBA")))[..., :3]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input")
    parser.add_argument("output")
    arguments = parser.parse_args()
    try:
        PIL.Image.fromarray(edges(read_pixels(arguments.input))).save(arguments.output)
    except (OSError, ValueError, cl.Error) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
