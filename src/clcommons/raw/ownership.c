/* Counting the owners and the holds of a resource. objects/resource.py says what they mean. */
#include <CL/clcommons_core.h>

static long long add(PyObject **field, int change) {
    long long count = PyLong_AsLongLong(*field) + change;
    replace(field, PyLong_FromLongLong(count));
    return count;
}

void clc_hold(PyObject *resource) {
    while (resource != Py_None && add(&FIELD(resource, Resource, holds), 1) == 1)
        resource = FIELD(resource, Resource, parent);
}

/* The usual event is released here, since a call of Python would cost as much as its command. */
static int retire(PyObject *resource) {
    if (!IS(resource, EventState) || FIELD(resource, Resource, exported) == Py_True ||
        NUMBER(resource, EventState, first) || PyDict_Contains(python.in_use, resource))
        return has_raised(CALL_METHOD(resource, retire));
    cl_int status = ADDRESS(resource) ? clReleaseEvent(ADDRESS(resource)) : CL_SUCCESS;
    if (!status) return 0;
    PyObject *error = PyObject_CallFunction(python.error_for, "is", status, "clReleaseEvent");
    return has_raised(PyObject_CallFunction(python.warn, "N", error));
}

/* Drops a hold even after an exception, which stays the one that is raised. */
static int drop_regardless(PyObject *resource) {
    PyObject *error = PyErr_GetRaisedException();
    int failed = resource != Py_None && clc_drop(resource);
    if (error) PyErr_SetRaisedException(error);
    return failed || error;
}

int clc_drop(PyObject *resource) {
    if (add(&FIELD(resource, Resource, holds), -1)) return 0;
    if (FIELD(resource, Resource, kept) == Py_False) retire(resource);
    return drop_regardless(FIELD(resource, Resource, parent));
}

int clc_adopt(PyObject *wrapper, PyObject *resource) {
    int is_tracked = PyList_Size(python.trackers) > 0, has_owner = NUMBER(resource, Resource, owners);
    PyObject *origin = is_tracked ? PyObject_CallNoArgs(python.Origin) : Py_NewRef(Py_None);
    PyObject *entry = origin ? PyTuple_Pack(3, Py_TYPE(wrapper), resource, origin) : NULL;
    PyObject *id = entry ? PyLong_FromVoidPtr(wrapper) : NULL;
    int failed = !id || (has_owner && has_raised(CALL_METHOD(resource, retain_reference))) ||
                 PyDict_SetItem(python.live, id, entry);
    Py_XDECREF(origin), Py_XDECREF(entry), Py_XDECREF(id);
    if (failed) return 1;
    STORE(wrapper, Handle, _resource, resource);
    STORE(wrapper, Handle, _owner, Py_None);
    STORE(wrapper, Handle, _released, Py_False);
    add(&FIELD(resource, Resource, owners), 1);
    clc_hold(resource);
    return 0;
}

static int give_back(PyObject *wrapper, PyObject *id, PyObject *is_collected) {
    PyObject *resource = FIELD(wrapper, Handle, _resource);
    PyObject *hook = FIELD(resource, Resource, release_hook), *error = NULL;
    if (PyDict_DelItem(python.live, id)) return PyErr_Clear(), 0; /* another thread came first */
    int has_owner = add(&FIELD(resource, Resource, owners), -1) > 0;
    if (hook != Py_None && has_raised(CALL(hook, resource, id, is_collected)))
        error = PyErr_GetRaisedException();
    if (has_owner) has_raised(CALL_METHOD(resource, release_reference));
    if (error) PyErr_SetRaisedException(error);
    return drop_regardless(resource);
}

/* A release cannot run in the middle of its own thread's use of the lock, where the collector may
 * call it, and a finaliser must not wait for another thread's. Those are left to Python. */
static PyObject *release(PyObject *wrapper, PyObject *is_collected, int is_postponed) {
    PyObject *id = PyLong_FromVoidPtr(wrapper), *resource = FIELD(wrapper, Handle, _resource);
    int failed = !id;
    if (id && !clc_forked && FIELD(wrapper, Handle, _owner) == Py_None &&
        PyDict_Contains(python.live, id)) {
        STORE(wrapper, Handle, _released, Py_True);
        int may_lock = is_postponed || !clc_owns_lock(resource);
        int taken = may_lock ? clc_lock(resource, is_collected == Py_False) : 0;
        failed = taken ? taken < 0 || give_back(wrapper, id, is_collected)
                       : has_raised(CALL(python.postpone, wrapper, is_collected));
        if (taken > 0) clc_unlock(resource);
    }
    Py_XDECREF(id);
    return failed ? NULL : Py_NewRef(Py_None);
}

static PyObject *release_now(PyObject *wrapper, PyObject *unused) {
    STORE(wrapper, Handle, _released, Py_True);
    return release(wrapper, Py_False, 0);
}
static PyObject *release_postponed(PyObject *wrapper, PyObject *is_collected) {
    return release(wrapper, is_collected, 1);
}
/* At exit the device may still be working, so nothing is released. */
static PyObject *finalise(PyObject *wrapper, PyObject *unused) {
    PyObject *is_exiting = PyObject_CallNoArgs(python.is_finalizing);
    PyObject *result = is_exiting == Py_False ? release(wrapper, Py_True, 0) : is_exiting;
    if (result || !PyErr_ExceptionMatches(PyExc_Exception)) return result;
    return PyObject_CallFunction(python.warn, "N", PyErr_GetRaisedException());
}
static PyObject *hold(PyObject *resource, PyObject *unused) {
    clc_hold(resource);
    Py_RETURN_NONE;
}
static PyObject *drop(PyObject *resource, PyObject *unused) {
    return clc_drop(resource) ? NULL : Py_NewRef(Py_None);
}
static PyObject *adopt(PyObject *wrapper, PyObject *resource) {
    return clc_adopt(wrapper, resource) ? NULL : Py_NewRef(wrapper);
}
static PyObject *is_initialised(PyObject *wrapper, PyObject *unused) { /* `hasattr` is slow to say no */
    return PyBool_FromLong(FIELD(wrapper, Handle, _resource) != NULL);
}

PyMethodDef clc_ownership_methods[] = {
    {"hold", hold, METH_NOARGS}, {"drop", drop, METH_NOARGS}, {"adopt", adopt, METH_O},
    {"release", release_now, METH_NOARGS}, {"release_postponed", release_postponed, METH_O},
    {"finalise", finalise, METH_NOARGS}, {"is_initialised", is_initialised, METH_NOARGS}, {0}};
