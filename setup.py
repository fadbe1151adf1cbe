"""Attach the CFFI extension. Everything else is in pyproject.toml."""

import sysconfig

from setuptools import setup

free_threaded = sysconfig.get_config_var("Py_GIL_DISABLED")

setup(
    cffi_modules=["build_ffi.py:make_builder"],
    options={} if free_threaded else {"bdist_wheel": {"py_limited_api": "cp311"}},
)
