"""The protocols and the release scopes, on users' own classes."""

import numpy as np
import pytest

import clcommons as cl


class Thing:
    def __init__(self, log, name, error=None):
        self.log, self.name, self.error = log, name, error

    def release(self):
        self.log.append(self.name)
        if self.error:
            raise self.error


class Everything:
    def release(self): ...
    def info(self, key=None):
        return {"colour": "red"} if key is None else key.upper()

    def mmap(self, flags="rw"):
        return [flags]

    def unmap(self, mapped):
        mapped.clear()

    def wrap(self):
        return "wrapped"

    def extract(self):
        return 7

    def view(self):
        return "view"


PROTOCOLS = [cl.Releasable, cl.Info, cl.Mappable, cl.Wrappable, cl.Wrapper, cl.Viewable]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_protocols_are_checkable(protocol):
    assert isinstance(Everything(), protocol)
    assert not isinstance(object(), protocol)
    assert issubclass(cl.Buffer, protocol)


def test_functions_call_the_methods():
    thing = Everything()
    mapped = cl.mmap(thing, "r")
    assert mapped == ["r"]
    cl.unmap(thing, mapped)
    assert mapped == []
    assert (cl.info(thing), cl.info(thing, "a")) == ({"colour": "red"}, "A")
    assert (cl.wrap(thing), cl.extract(thing), cl.view(thing)) == ("wrapped", 7, "view")


@pytest.mark.parametrize("function", [cl.info, cl.mmap, cl.extract, cl.view])
def test_functions_name_the_missing_protocol(function):
    with pytest.raises(TypeError, match="int is not"):
        function(3)


def test_release_walks_collections_last_to_first():
    log = []
    a, b, c, d, e = (Thing(log, name) for name in "abcde")
    cl.release([a, (b, None, 3, "text"), {"key": c, "more": [d, np.zeros(3)]}, {e}, Thing])
    assert log == list("edcba")
    assert [cl.is_releasable(x) for x in (a, [a], None, Thing)] == [True, False, False, False]


def test_release_survives_cycles_and_repeats():
    log = []
    cycle = [Thing(log, "a")] * 2
    cycle.append(cycle)
    cl.release(cycle)
    assert log == ["a"]


def test_one_failure_is_raised_after_the_rest():
    log = []
    with pytest.raises(KeyError):
        cl.release([Thing(log, "a"), Thing(log, "b", KeyError()), Thing(log, "c")])
    assert log == list("cba")


def test_no_failure_is_lost():
    log = []
    with pytest.raises(BaseExceptionGroup) as caught:
        cl.release([Thing(log, "a", KeyError()), Thing(log, "b", KeyboardInterrupt())])
    assert [type(error) for error in caught.value.exceptions] == [KeyboardInterrupt, KeyError]


def test_nesting_has_a_limit_that_spares_the_rest():
    log, deep = [], []
    for _ in range(100_000):
        deep = [deep]
    with pytest.raises(ValueError, match="100 deep"):
        cl.release([Thing(log, "a"), deep])
    assert log == ["a"]


def test_with_release_has_three_forms():
    log = []
    a, b, c = (Thing(log, name) for name in "abc")
    with cl.with_release(a) as one:
        assert one is a
    with cl.with_release(a, [b, c]) as (first, (second, third)):
        assert (first, second, third) == (a, b, c)
    with cl.with_release() as own:
        assert own(b) is b
        own(c)
        assert log == list("acba")
    assert log == list("acbacb")


def test_the_body_error_and_the_release_error_both_survive():
    log = []
    with pytest.raises(KeyError) as caught, cl.with_release(Thing(log, "a", KeyError())):
        raise OSError
    assert isinstance(caught.value.__context__, OSError)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_let_release_releases_only_on_failure(error):
    log = []
    with cl.let_release(Thing(log, "kept")), cl.let_release() as own:
        own(Thing(log, "kept too"))
    with pytest.raises(error), cl.let_release() as own:
        own(Thing(log, "a"))
        own(Thing(log, "b"))
        raise error
    assert log == ["b", "a"]


def test_an_ended_scope_leaks_nothing():
    log = []
    with cl.with_release() as own:
        pass
    with pytest.raises(RuntimeError, match="ended"):
        own(Thing(log, "late"))
    assert log == ["late"]
