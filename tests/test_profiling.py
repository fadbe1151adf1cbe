"""The timeline."""

import itertools
import json

import pytest
from support import ints, rounds

import clcommons as cl

pytestmark = pytest.mark.usefixtures("queue")


def test_every_command_of_the_scope_is_timed_in_its_order(program, tmp_path):
    with ints([0] * 1000) as x, cl.Queue(out_of_order=True, profiling=True) as other:
        program["add"](8, x, 1)
        with cl.profile() as report, cl.UserEvent() as gate:
            program["slow_set"](1, x, 8, 1, rounds(0.02))
            program["add"](8, x, 1, wait_for=gate)
            gate.complete()
            with cl.profile() as inner:
                program["add"](8, x, 1, queue=other)
            assert x.read()[0] == 3
        program["add"](8, x, 1)
    assert [(c.name, c.nbytes) for c in report.commands] == [
        ("slow_set", 0), ("add", 0), ("add", 0), ("read_buffer", 4000),
    ]  # fmt: skip
    assert inner.commands[0][:3] == ("add", cl.CommandType.NDRANGE_KERNEL, 0)
    assert all(a.start <= a.end <= b.start for a, b in itertools.pairwise(report.commands))
    rows = {line.split()[0]: line.split()[1:] for line in str(report).splitlines()}
    assert (rows["add"][0], len(rows["add"]), len(rows["read_buffer"])) == ("2", 3, 4)

    report.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert [event["name"] for event in slices] == [command.name for command in report.commands]
    assert (slices[0]["ts"], len({event["tid"] for event in slices})) == (0, 2)


def test_a_long_profile_holds_few_events(program, layer):
    with ints([0]) as x, cl.profile() as report:
        for _ in range(3000):
            program["add"](1, x, 1)
            cl.current_queue().finish()
        assert layer.balance()["clEnqueueNDRangeKernel"] < 1100
    assert len(report.commands) == 3000


def test_the_scope_may_enclose_a_context_and_may_fail():
    with pytest.raises(KeyError), cl.profile() as report, cl.with_default(), ints([1]):
        raise KeyError
    assert [command.name for command in report.commands] == ["write_buffer"]
