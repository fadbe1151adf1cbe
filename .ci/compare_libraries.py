"""Check all that SciPy and scikit-learn declare to work on any device, against NumPy.

    python .ci/compare_libraries.py [NAME ...]

A SciPy function is given the arguments of an example in its own docstring, unless `CALLS` has some
for it. An estimator goes through scikit-learn's own check. Building the kernels takes most of the
time, which is too long for `.ci/run`.
"""

import concurrent.futures
import contextlib
import copy
import doctest
import functools
import importlib
import inspect
import multiprocessing
import os
import sys
import traceback
import warnings
from types import SimpleNamespace
from unittest import mock

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads it when it is imported

import numpy as np
import scipy
import sklearn
from scipy._lib._array_api import array_namespace, xp_capabilities_table
from sklearn.utils import all_estimators, estimator_checks, get_tags
from sklearn.utils._test_common.instance_generator import (
    _construct_instances,
    _yield_instances_for_check,
)

import clcommons.array as xp

MODULES = """cluster.hierarchy cluster.vq constants differentiate fft integrate interpolate linalg
optimize optimize.elementwise signal signal.windows sparse.linalg spatial.transform special stats"""
RELATIVE, ABSOLUTE = 1e-6, 1e-9
ROWS = np.random.default_rng(0).uniform(0.1, 0.9, (40, 4))
SAMPLE = ROWS[:, 0]


def seeded_normal(namespace):
    generator = np.random.default_rng(0)
    return lambda size: namespace.asarray(generator.normal(size=size))


def rotations(namespace):
    return scipy.spatial.transform.Rotation.from_quat(namespace.asarray(ROWS))


def bowl(x):
    return (x - 0.3) ** 2 - 1


# Each takes the function, a namespace, and its `asarray`. SciPy has no example for these, or one
# that draws new random numbers, has no array, or says how a search ended, which rounding decides.
CALLS = {
    "differentiate.hessian": lambda f, _, on: f(scipy.optimize.rosen, on(SAMPLE[:3])).ddf,
    "fft.fftshift fft.ifftshift fft.ihfft2 fft.irfft2 stats.gzscore stats.iqr special.erfinv "
    "special.i0 special.i0e special.i1 special.i1e special.ndtr special.ndtri special.psi": (
        lambda f, _, on: f(on(ROWS))
    ),
    "fft.ifht": lambda f, _, on: f(on(SAMPLE), 0.1, 0.5),
    "integrate.fixed_quad integrate.nsum integrate.tanhsinh optimize.elementwise.bracket_root": (
        lambda f, _, on: f(bowl, on(0.0), on(1.0))
    ),
    "optimize.elementwise.bracket_minimum": lambda f, _, on: f(bowl, on(SAMPLE)),
    "optimize.elementwise.find_minimum": lambda f, _, on: f(bowl, (on(-SAMPLE), 0.2, 1)).x,
    "optimize.elementwise.find_root": lambda f, _, on: f(bowl, (on(SAMPLE), 2)).x,
    "signal.besselap signal.buttap": lambda f, namespace, _: f(4, xp=namespace),
    "signal.cheb1ap signal.cheb2ap signal.windows.kaiser_bessel_derived": (
        lambda f, namespace, _: f(4, 3, xp=namespace)
    ),
    "signal.choose_conv_method": lambda f, _, on: f(on(SAMPLE), on(SAMPLE)),
    "signal.ellipap": lambda f, namespace, _: f(4, 1, 40, xp=namespace),
    "signal.windows.get_window": lambda f, namespace, _: f("hann", 9, xp=namespace),
    "sparse.linalg.LinearOperator": lambda f, namespace, on: (
        f((4, 4), lambda x: 2 * x, dtype=namespace.float64, xp=array_namespace(on(ROWS)))
        @ on(ROWS[0])
    ),
    "sparse.linalg.aslinearoperator": lambda f, _, on: f(on(ROWS)) @ on(ROWS[0]),
    "spatial.transform.RigidTransform": lambda f, namespace, on: (
        f.from_components(on(ROWS[:, :3]), rotations(namespace)).inv().as_matrix()
    ),
    "spatial.transform.Rotation": lambda f, namespace, _: rotations(namespace).as_euler("xyz"),
    "spatial.transform.Slerp": lambda f, namespace, on: f(
        on(np.arange(40.0)), rotations(namespace)
    )(on(SAMPLE)).as_matrix(),
    "special.multigammaln": lambda f, _, on: f(on(ROWS + 2), 2),
    "special.rel_entr special.xlog1py special.zeta": lambda f, _, on: f(on(ROWS + 1), on(ROWS)),
    "stats.monte_carlo_test": lambda f, namespace, on: f(
        on(SAMPLE), seeded_normal(namespace), scipy.stats.skew
    ),
    "stats.power": lambda f, namespace, _: f(
        scipy.stats.skewtest, seeded_normal(namespace), 20, n_resamples=100
    ),
}
CALLS = {name: call for names, call in CALLS.items() for name in names.split()}


@functools.cache
def scipy_functions():
    found = {}
    for module in MODULES.split():
        namespace = importlib.import_module(f"scipy.{module}")
        for name in namespace.__all__:
            function = getattr(namespace, name)
            declared = callable(function) and xp_capabilities_table.get(function)
            if declared and not any(
                declared[key] for key in ("cpu_only", "np_only", "out_of_scope")
            ):
                found.setdefault(function, f"{module}.{name}")
    # Whatever it is given, this one computes in NumPy and returns NumPy's arrays.
    del found[scipy.signal.impulse]
    return {name: function for function, name in found.items()}


def arguments_in_examples(name, function):
    """The arguments of the calls in a function's docstring."""
    module, _, attribute = f"scipy.{name}".rpartition(".")
    calls, names = [], {"np": np}

    def record(*arguments, **named):
        calls.append(copy.deepcopy((arguments, named)))
        return function(*arguments, **named)

    plots = dict.fromkeys(["matplotlib", "matplotlib.pyplot"], mock.MagicMock())
    with mock.patch(f"{module}.{attribute}", record), mock.patch.dict(sys.modules, plots):
        for example in doctest.DocTestParser().get_examples(inspect.getdoc(function) or ""):
            with contextlib.suppress(Exception), contextlib.redirect_stdout(None):
                exec(example.source, names)
            if calls:
                return calls[0]
    raise LookupError(f"{name} has no example, so it needs an entry in CALLS")


def converted(value, namespace):
    """`value`, with the arrays of `namespace` for NumPy's and for lists of numbers."""
    if isinstance(value, np.ndarray | list):
        with contextlib.suppress(ValueError):  # the list is ragged
            if (array := np.array(value)).dtype.kind in "biufc":
                return namespace.asarray(array)
    if isinstance(value, list | tuple):
        return type(value)(converted(item, namespace) for item in value)
    return copy.deepcopy(value)


def leaves(result):
    """The arrays and numbers in a result."""
    if isinstance(result, np.ndarray | xp.Array | np.generic | int | float | complex | str):
        return [result]
    if isinstance(result, tuple | list):
        return [leaf for item in result for leaf in leaves(item)]
    fields = result if isinstance(result, dict) else getattr(result, "__dict__", {})
    return leaves([value for key, value in fields.items() if not key.startswith("_")])


def check_function(name):
    function = scipy_functions()[name]
    call = CALLS.get(name)
    if call is None:
        arguments, named = arguments_in_examples(name, function)
        parameters = inspect.signature(function).parameters

        def call(function, namespace, _):
            extra = {"xp": namespace} if "xp" in parameters else {}
            extra |= {"rng": np.random.default_rng(0)} if "rng" in parameters else {}
            keywords = {key: converted(value, namespace) for key, value in named.items()}
            return function(*converted(arguments, namespace), **keywords | extra)

    compare(*(call(function, space, space.asarray) for space in (xp, np)))


def compare(ours, theirs):
    ours, theirs = leaves(ours), leaves(theirs)
    assert theirs, "there is no result to compare"
    for mine, other in zip(ours, theirs, strict=True):
        assert isinstance(mine, xp.Array) or not isinstance(other, np.ndarray), type(mine)
        if isinstance(other, str):
            assert mine == other
        else:
            np.testing.assert_allclose(np.asarray(mine), other, RELATIVE, ABSOLUTE)


@functools.cache
def estimators():
    found = {}
    for name, kind in all_estimators():
        with contextlib.suppress(estimator_checks.SkipTest):
            for made in _construct_instances(kind):
                for instance in _yield_instances_for_check(
                    estimator_checks.check_array_api_input, made
                ):
                    if get_tags(instance).array_api_support:
                        found.setdefault(name, []).append(instance)
    return found


def check_estimator(name):
    where = SimpleNamespace(xp=xp.__name__, device=None)
    for instance in estimators()[name]:
        if not get_tags(instance).input_tags.two_d_array:  # it transforms labels
            labels = (SAMPLE * 9).astype(int)
            with sklearn.config_context(array_api_dispatch=True):
                compare(*(instance.fit_transform(space.asarray(labels)) for space in (xp, np)))
            continue
        # Its own bound is 2e-13, which iterative fits miss when they add in another order.
        with mock.patch.object(estimator_checks, "_atol_for_type", lambda dtype: ABSOLUTE):
            estimator_checks.check_array_api_input(name, instance, where, check_values=True)


def failure_of(name):
    warnings.simplefilter("ignore")
    try:
        (check_function if "." in name else check_estimator)(name)
    except Exception:
        return traceback.format_exc(-3)
    return ""


def main():
    warnings.simplefilter("ignore")
    names = sys.argv[1:] or [*estimators(), *scipy_functions()]
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(mp_context=spawn) as pool:
        failures = 0
        for name, failure in zip(names, pool.map(failure_of, names), strict=True):
            if failure:
                failures += 1
                print(f"=== {name}\n{failure}", flush=True)
    print(f"{len(names) - failures} of {len(names)} agree with NumPy, on {xp.zeros(0).device}")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
