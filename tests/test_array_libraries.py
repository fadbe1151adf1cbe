"""SciPy and scikit-learn, unchanged, take arrays, return them and agree with NumPy."""

import pytest
from support import is_simulator, output_of, require

# SciPy reads the variable when it is imported, so these run in processes of their own.
SET_UP = """
import os
os.environ["SCIPY_ARRAY_API"] = "1"
import numpy as np, clcommons.array as xp
data = np.random.default_rng(0).uniform(0.1, 0.9, (40, 4))

def check(function):
    ours, theirs = function(xp.asarray(data), xp), function(data.copy(), np)
    assert isinstance(ours, xp.Array), type(ours)
    np.testing.assert_allclose(ours, theirs, 1e-6, 1e-9)
    print("agrees")
"""
SCIPY = """
from scipy import cluster, constants, fft, integrate, interpolate, linalg
from scipy import optimize, signal, spatial, special, stats
check(lambda x, xp: cluster.vq.whiten(x))
check(lambda x, xp: constants.lambda2nu(x))
check(lambda x, xp: fft.rfft2(x))
check(lambda x, xp: integrate.trapezoid(x))
check(lambda x, xp: interpolate.RBFInterpolator(x[:9, :2], x[:9, 2])(x[9:, :2]))
check(lambda x, xp: linalg.orthogonal_procrustes(x[:4], x[4:8])[0])
check(lambda x, xp: optimize.rosen_der(x[0, :]))
check(lambda x, xp: signal.windows.parzen(9, xp=xp))
check(lambda x, xp: spatial.transform.Rotation.from_quat(x).as_rotvec())
check(lambda x, xp: special.softmax(x, axis=1))
check(lambda x, xp: stats.skew(x))
"""
SCIKIT_LEARN = """
import sklearn
from sklearn import decomposition, linear_model, mixture, preprocessing
sklearn.set_config(array_api_dispatch=True)
check(lambda x, xp: decomposition.PCA(2, svd_solver="full").fit_transform(x))
check(lambda x, xp: linear_model.Ridge(solver="svd").fit(x[:, :3], x[:, 3]).coef_)
check(lambda x, xp: preprocessing.MinMaxScaler().fit_transform(x))
check(lambda x, xp: preprocessing.LabelEncoder().fit_transform(xp.astype(x[:, 0] * 9, xp.int32)))
check(lambda x, xp: mixture.GaussianMixture(2, init_params="random", random_state=0).fit(x).means_)
"""


@pytest.mark.parametrize(
    ("library", "script"), [("scipy", SCIPY), ("sklearn", SCIKIT_LEARN)], ids=["scipy", "sklearn"]
)
def test_a_sample_of_each_module(device, library, script):
    require(device.double_fp_config and not is_simulator(), "doubles and speed")
    pytest.importorskip(library)
    assert output_of(SET_UP + script).split() == ["agrees"] * script.count("check(")
