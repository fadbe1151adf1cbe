"""Whole array programs, each with one text for every library.

A program takes the library's namespace, a number that differs at each turn, and its arrays. It
returns a tuple of arrays. Its inputs are made from a generator and a rough count of elements.
"""

import math

import numpy as np

PROGRAMS = {}


def program(title, make_inputs):
    def register(function):
        PROGRAMS[title] = function, make_inputs
        return function

    return register


def uniform(random, shape, low=0.0, high=1.0):
    return random.uniform(low, high, shape).astype(np.float32)


def square(random, count):
    return uniform(random, (math.isqrt(count),) * 2)


def normal_cdf(xp, d):
    k = 1 / (1 + 0.2316419 * abs(d))
    series = k * (0.3193815 + k * (-0.3565638 + k * (1.781478 + k * (-1.821256 + k * 1.330274))))
    tail = 0.3989423 * xp.exp(-0.5 * d * d) * series
    return xp.where(d > 0, 1 - tail, tail)


@program(
    "Option prices",
    lambda r, n: (uniform(r, n, 5, 30), uniform(r, n, 1, 100), uniform(r, n, 0.25, 10)),
)
def option_prices(xp, number, price, strike, years):
    rate, volatility = 0.02 * number, 0.3
    spread = volatility * xp.sqrt(years)
    d1 = (xp.log(price / strike) + (rate + 0.5 * volatility**2) * years) / spread
    first, second = normal_cdf(xp, d1), normal_cdf(xp, d1 - spread)
    discounted = strike * xp.exp(-rate * years)
    return price * first - discounted * second, discounted * (1 - second) - price * (1 - first)


@program("Heat stencil, 10 steps", lambda r, n: (square(r, n),))
def heat(xp, number, start):
    u = start * number
    for _ in range(10):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] = u[1:-1, 1:-1] + 0.2 * (around - 4 * u[1:-1, 1:-1])
    return (u,)


@program("Softmax", lambda r, n: (uniform(r, (n // 1000, 1000), -5, 5),))
def softmax(xp, number, logits):
    scaled = logits * number
    weights = xp.exp(scaled - xp.max(scaled, axis=1, keepdims=True))
    return (weights / xp.sum(weights, axis=1, keepdims=True),)


@program(
    "Layer norm and GELU",
    lambda r, n: (uniform(r, (n // 768, 768)), uniform(r, 768), uniform(r, 768)),
)
def layer_norm(xp, number, x, gain, bias):
    centred = x - xp.mean(x, axis=1, keepdims=True)
    variance = xp.mean(centred * centred, axis=1, keepdims=True)
    y = centred / xp.sqrt(variance + 1e-5) * gain + bias * number
    return (0.5 * y * (1 + xp.tanh(0.7978846 * (y + 0.044715 * y * y * y))),)


@program("Adam step", lambda r, n: tuple(uniform(r, n, 0.1) for _ in range(4)))
def adam(xp, number, weights, gradient, mean, variance):
    mean = 0.9 * mean + 0.1 * gradient
    variance = 0.999 * variance + 0.001 * gradient * gradient
    step = mean / (1 - 0.9**5) / (xp.sqrt(variance / (1 - 0.999**5)) + 1e-8)
    return weights - number * step, mean, variance


@program("Pairwise distances", lambda r, n: (uniform(r, (math.isqrt(n // 4), 16)),))
def distances(xp, number, points):
    differences = points[:, None, :] - number * points[None, :, :]
    return (xp.sqrt(xp.sum(differences * differences, axis=2)),)


@program(
    "K-means step", lambda r, n: (uniform(r, (n // 32, 8)), uniform(r, (16, 8)), np.arange(16))
)
def k_means(xp, number, points, centres, names):
    differences = points[:, None, :] - centres[None, :, :]
    labels = xp.argmin(xp.sum(differences * differences, axis=2), axis=1)
    members = labels[:, None] == names[None, :]
    totals = xp.sum(xp.where(members[:, :, None], points[:, None, :], 0), axis=0)
    return (number * totals / xp.maximum(xp.sum(members, axis=0), 1)[:, None],)


@program("Masked statistics", lambda r, n: (uniform(r, n, -1), uniform(r, n)))
def masked_statistics(xp, number, values, quality):
    is_good = (quality > 0.2) & (abs(values) < 0.9)
    count = xp.sum(is_good)
    mean = xp.sum(xp.where(is_good, values + number, 0)) / count
    deviations = xp.where(is_good, values + number - mean, 0)
    return mean, xp.sqrt(xp.sum(deviations * deviations) / count)


@program("Image pipeline", lambda r, n: (r.integers(0, 256, (*square(r, n).shape, 3), np.uint8),))
def edges(xp, number, pixels):
    red, green, blue = (pixels[..., channel].astype(np.float32) for channel in range(3))
    grey = (0.299 * red + 0.587 * green + 0.114 * blue) / 255
    across = grey[1:-1, 2:] - grey[1:-1, :-2]
    down = grey[2:, 1:-1] - grey[:-2, 1:-1]
    return (xp.clip(xp.sqrt(across * across + down * down) * number, 0, 1) ** 0.45,)


@program(
    "Mandelbrot set, 20 steps",
    lambda r, n: (uniform(r, n // 4, -0.4, 0.2), uniform(r, n // 4, -0.3, 0.3)),
)
def mandelbrot(xp, number, real, imaginary):
    x, y = real * (1 / number), imaginary
    for _ in range(20):
        x, y = x * x - y * y + real, 2 * x * y + imaginary
    return (x * number + y,)


@program("200 steps on 1,000 elements", lambda r, n: (uniform(r, 1000), uniform(r, 1000)))
def pendulums(xp, number, angle, speed):
    speed = speed * number
    for _ in range(200):
        speed = speed - 0.001 * (xp.sin(angle) + 0.1 * speed)
        angle = angle + 0.001 * speed
    return angle, speed
