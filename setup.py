"""Attach the CFFI extension. Everything else is in pyproject.toml."""

import re
import sys
import sysconfig

from setuptools import setup
from setuptools.command.build_ext import build_ext


class BuildExtension(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        """Leave the platform out of an abi3 name, since Pythons before 3.15 do not look for it."""
        return re.sub(r"\.abi3-[\w-]+", ".abi3", super().get_ext_filename(fullname))


def oldest_python() -> str | bool:
    """The oldest Python that the wheel serves, or false if it serves only the one that built it."""
    if not sysconfig.get_config_var("Py_GIL_DISABLED"):
        return "cp312"
    return sys.version_info >= (3, 15) and "cp315"


setup(
    cffi_modules=["build_ffi.py:make_builder"],
    cmdclass={"build_ext": BuildExtension},
    options={"bdist_wheel": {"py_limited_api": oldest_python()}},
)
