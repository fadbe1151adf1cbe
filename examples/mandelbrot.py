"""Draw the Mandelbrot set, with a kernel from a file: python mandelbrot.py OUT.png"""

import argparse
from pathlib import Path

import numpy as np
import PIL.Image

import clcommons as cl

LIMIT = 200


def escape_steps(width, height):
    pixel = 3 / width
    with cl.with_release() as own:
        program = own(cl.Program.from_file(Path(__file__).with_suffix(".cl")))
        steps = own(cl.Buffer((height, width), np.uint16))
        program["mandelbrot"]((width, height), steps, (-2.2, -pixel * height / 2), pixel, LIMIT)
        return steps.read()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("--width", type=int, default=1200)
    arguments = parser.parse_args()
    with cl.with_default():
        steps = escape_steps(arguments.width, arguments.width * 3 // 4)
    palette = 255 * (np.arange(LIMIT + 1)[:, None] / LIMIT) ** [0.8, 0.5, 0.3]
    palette[LIMIT] = 0
    PIL.Image.fromarray(palette.astype(np.uint8)[steps]).save(arguments.output)
