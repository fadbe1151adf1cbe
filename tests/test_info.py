"""Info queries."""

import numpy as np
import pytest
from support import has

import clcommons as cl


def test_every_key_is_an_attribute_with_the_same_answer(queue, program):
    with cl.with_release() as own:
        timed = own(cl.Queue(profiling=True))
        x = own(cl.Buffer(4, np.int32))
        event = own(x.enqueue_fill(1, queue=timed))
        kernel = program["add"]
        subjects = [
            queue.device.platform, queue.device, cl.current_context(), queue, x, program, kernel,
            event, event.profile, own(cl.Sampler()), kernel.work_group_info(), program.build_info(),
            kernel.parameters[0], own(cl.Image((2, 2), cl.ImageFormat("rgba", "float"))),
            *([own(cl.Pipe(4, np.int32))] if has("max_pipe_args") else []),
        ]  # fmt: skip
        for subject in subjects:
            answers = cl.info(subject)
            assert len(answers) > len(type(subject).info_keys()) / 2
            for key in set(type(subject).info_keys()) - {"reference_count", "size"}:
                if key in answers:
                    assert getattr(subject, key) == cl.info(subject, key) == answers[key]
                else:
                    with pytest.raises(cl.UnsupportedError, match=key):
                        getattr(subject, key)


def test_answers_are_decoded(queue, device):
    assert isinstance(device.type, cl.DeviceType)
    assert device.available is True
    assert device.parent_device is None
    assert len(device.max_work_item_sizes) == device.max_work_item_dimensions
    assert "cl_khr_icd" in device.platform.extensions
    assert cl.FPConfig.INF_NAN in device.single_fp_config
    if has("numeric_version"):
        assert "OpenCL {}.{}".format(*device.numeric_version) in device.version
        assert ("OpenCL C", (1, 2, 0)) in device.opencl_c_all_versions
    with cl.Buffer((2, 3), np.int32, "read_only") as x:
        assert (x.size, x.info("size"), x.flags) == (6, 24, cl.MemFlags.READ_ONLY)
        assert (x[1].offset, x[1].associated_memobject, x.associated_memobject) == (12, x, None)
        with x.context as context:
            assert context == queue.context
        assert not cl.current_context().released


def test_no_query_answers_after_a_release(queue, program):
    x, kernel = cl.Buffer(4, np.int32), cl.Kernel(program, "add")
    subjects = [x, x[1:], kernel, x.enqueue_fill(1), cl.current_context().retain()]
    cl.wait(subjects[3])
    cl.release([x, *subjects[2:]])
    for subject in subjects:
        for key in set(type(subject).info_keys()) - {"size"}:
            with pytest.raises(cl.ReleasedError):
                getattr(subject, key)


def test_an_unknown_key_gets_a_suggestion(device):
    with pytest.raises(ValueError, match="did you mean 'max_compute_units'"):
        device.info("MAX_COMPUTE_UNIT")
