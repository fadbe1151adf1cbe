"""How objects show in a notebook."""

import numpy as np
import pytest

import clcommons as cl
from clcommons.display import html_table

pytestmark = pytest.mark.usefixtures("queue")


def test_notebooks_get_escaped_tables(device):
    with cl.Buffer((2, 3), np.dtype([("<b>", "i4")])) as x:
        assert "(2, 3)" in x._repr_html_()
        assert "<b>" not in x._repr_html_()
    assert x._repr_html_() is None
    assert f"<td>{device.max_compute_units}</td>" in device._repr_html_()
    assert "<script>" not in html_table("<script>", {"<script>": "<script>"})
