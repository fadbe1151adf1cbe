/* The one-call launch.
 *
 * programs/plan.py decides what a kernel accepts and leaves its verdicts in a plan. This file only
 * recognises what a plan has accepted. It declines anything else, and Python then converts it or
 * explains it. Under the context's lock it runs no Python code between the first argument and the
 * enqueue, which makes them one step.
 *
 * These are Python functions, not CFFI ones, because CFFI gives up the GIL around every call:
 * threads would then trade it on each launch, at several times the cost of the launch.
 */
#include <Python.h>

#include <CL/clcommons.h>
#include <float.h>
#include <math.h>

enum { PLAN_KERNEL, PLAN_SLOTS, PLAN_LOCAL_SIZES, PLAN_LOCAL_BUDGET };
enum { SLOT_FORM, SLOT_TYPES, SLOT_ACCEPTED, SLOT_LAST };

/* SLOT_FORM is the bytes of this. */
struct form {
    int32_t kind;  /* 'm'emory or other object, 'l'ocal, 'i'nt, 'u'nsigned, 'f'loat, 'r'ecord */
    int32_t width; /* of one lane */
    int32_t lanes;
    int32_t size;
};

struct geometry {
    cl_uint dimensions;
    size_t global[3], local[3], offset[3];
    int has_local, has_offset;
};

struct launch {
    PyObject *global_size, *local_size, *offset, *waits;
    PyObject *const *arguments;
    Py_ssize_t count;
    int wants_event;
};

#define NAMES(X) X(_tickets) X(_plans) X(_lane) X(dtype) X(nbytes) X(direct) X(busy) X(locking) \
                 X(queue) X(local_size) X(offset)
#define DECLARE(name) static PyObject *name##_name;
NAMES(DECLARE)

/* What programs/kernel.py hands over, and the functions that the two methods fall back on. */
static PyObject *scope_stack, *outermost_scope, *choose_lane, *make_event, *checked[2];

/* An attribute that its object keeps alive. */
static PyObject *peek(PyObject *object, PyObject *name) {
    PyObject *value = PyObject_GetAttr(object, name);
    Py_XDECREF(value);
    return value;
}

static int has_type(PyObject *value, PyObject *slot) {
    return PySet_Contains(PyList_GetItem(slot, SLOT_TYPES), (PyObject *)Py_TYPE(value)) == 1;
}

static void remember(PyObject *slot, PyObject *value) {
    PyList_SetItem(slot, SLOT_LAST, Py_NewRef(value));
}

/* The number of dimensions, or 0 unless `value` is a size or a tuple of up to three. */
static cl_uint read_sizes(PyObject *value, size_t *sizes) {
    int is_tuple = PyTuple_CheckExact(value);
    Py_ssize_t count = is_tuple ? PyTuple_Size(value) : 1;
    if (count > 3) return 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *size = is_tuple ? PyTuple_GetItem(value, i) : value;
        if (!PyLong_CheckExact(size) || (sizes[i] = PyLong_AsSize_t(size)) == (size_t)-1) return 0;
    }
    return (cl_uint)count;
}

static int read_geometry(struct geometry *g, PyObject *global, PyObject *local, PyObject *offset) {
    g->has_local = local != Py_None;
    g->has_offset = offset != Py_None;
    return (g->dimensions = read_sizes(global, g->global)) &&
           (!g->has_local || read_sizes(local, g->local) == g->dimensions) &&
           (!g->has_offset || read_sizes(offset, g->offset) == g->dimensions);
}

/* Not empty, divisible, and too small to meet any device's limit. */
static int is_ordinary(const struct geometry *g) {
    uint64_t items = 1;
    for (cl_uint i = 0; i < g->dimensions; i++) {
        if (!g->global[i] || g->global[i] > INT32_MAX) return 0;
        if ((items *= g->global[i]) > INT32_MAX) return 0;
        if (g->has_local && g->global[i] % g->local[i]) return 0;
        if (g->has_offset && g->offset[i] > INT32_MAX) return 0;
    }
    return 1;
}

static int pack_number(PyObject *value, const struct form *form, char *out) {
    if (form->kind == 'f') {
        double wide = PyFloat_AsDouble(value);
        if (wide == -1 && PyErr_Occurred()) return 0;
        if (form->width == 4 && isfinite(wide) && fabs(wide) > FLT_MAX) return 0;
        if (form->width == 4) *(float *)out = (float)wide;
        else *(double *)out = wide;
        return 1;
    }
    long long number = PyLong_AsLongLong(value);
    if (number == -1 && PyErr_Occurred()) return 0;
    if (form->kind == 'u' && number < 0) return 0;
    int bits = 8 * form->width - (form->kind == 'i');
    if (bits < 63 && (number >= 1LL << bits || number < -(1LL << bits))) return 0;
    if (form->width == 1) *(uint8_t *)out = (uint8_t)number;
    else if (form->width == 2) *(uint16_t *)out = (uint16_t)number;
    else if (form->width == 4) *(uint32_t *)out = (uint32_t)number;
    else *(uint64_t *)out = (uint64_t)number;
    return 1;
}

/* SLOT_ACCEPTED maps the type of a NumPy value or a Local to the dtype that it was accepted with. */
static int has_accepted_dtype(PyObject *value, PyObject *slot) {
    PyObject *dtype =
        PyDict_GetItem(PyList_GetItem(slot, SLOT_ACCEPTED), (PyObject *)Py_TYPE(value));
    return dtype && peek(value, dtype_name) == dtype;
}

static int set_value(cl_kernel kernel, cl_uint index, PyObject *slot, const struct form *form,
                     PyObject *value) {
    if (PyList_GetItem(slot, SLOT_LAST) == value && value != Py_None && !PyBytes_CheckExact(value))
        return 1;
    char *packed = (char *)(double[16]){0};
    if (form->lanes == 1 && has_type(value, slot)) {
        if (!pack_number(value, form, packed)) return 0;
    } else if (form->lanes > 1 && PyTuple_CheckExact(value) && PyTuple_Size(value) == form->lanes) {
        for (int lane = 0; lane < form->lanes; lane++) {
            PyObject *number = PyTuple_GetItem(value, lane);
            if (!has_type(number, slot) || !pack_number(number, form, packed + lane * form->width))
                return 0;
        }
    } else {
        Py_buffer view;
        if (!has_accepted_dtype(value, slot) || PyObject_GetBuffer(value, &view, PyBUF_SIMPLE))
            return 0;
        remember(slot, Py_None); /* an array can change between launches */
        int set = view.len == form->size && !clSetKernelArg(kernel, index, view.len, view.buf);
        PyBuffer_Release(&view);
        return set;
    }
    int set = !clSetKernelArg(kernel, index, form->size, packed);
    remember(slot, set ? value : Py_None);
    return set;
}

/* Bytes are passed as they are, an int is a local size, and a tuple holds an SVM address. */
static cl_int set_prepared(cl_kernel kernel, cl_uint index, PyObject *slot, PyObject *value) {
    cl_int status;
    if (PyBytes_CheckExact(value))
        status = clSetKernelArg(kernel, index, PyBytes_Size(value), PyBytes_AsString(value));
    else if (PyLong_CheckExact(value))
        status = clSetKernelArg(kernel, index, PyLong_AsSize_t(value), NULL);
    else
        status =
            clSetKernelArgSVMPointer(kernel, index, PyLong_AsVoidPtr(PyTuple_GetItem(value, 0)));
    remember(slot, status ? Py_None : value);
    return status;
}

/* A ticket is (stamp, prepared value). Its stamp, a list, is emptied to revoke it. Each handle has
 * one prepared value for life, so a new object at an old address is never skipped. */
static int set_object(cl_kernel kernel, cl_uint index, PyObject *slot, PyObject *lane,
                      PyObject *value) {
    PyObject *found = has_type(value, slot) ? peek(value, _tickets_name) : NULL;
    if (found) found = PyDict_GetItem(found, lane);
    if (found) found = PyDict_GetItem(found, PyList_GetItem(slot, SLOT_ACCEPTED));
    if (!found || !PyList_Size(PyTuple_GetItem(found, 0))) return 0;
    PyObject *prepared = PyTuple_GetItem(found, 1);
    PyObject *last = PyList_GetItem(slot, SLOT_LAST);
    if (PyTuple_CheckExact(last) && !PyTuple_CheckExact(prepared)) return 0; /* see plan.py */
    return prepared == last || !set_prepared(kernel, index, slot, prepared);
}

static int set_local(cl_kernel kernel, cl_uint index, PyObject *slot, PyObject *value,
                     Py_ssize_t *budget) {
    PyObject *nbytes = has_accepted_dtype(value, slot) ? peek(value, nbytes_name) : NULL;
    Py_ssize_t size = nbytes ? PyLong_AsSsize_t(nbytes) : -1;
    return size > 0 && (*budget -= size) >= 0 && !set_prepared(kernel, index, slot, nbytes);
}

static int set_arguments(cl_kernel kernel, PyObject *plan, PyObject *lane, const struct launch *l) {
    PyObject *slots = PyTuple_GetItem(plan, PLAN_SLOTS);
    Py_ssize_t budget = PyLong_AsSsize_t(PyTuple_GetItem(plan, PLAN_LOCAL_BUDGET));
    int set = PyTuple_Size(slots) == l->count;
    for (cl_uint i = 0; set && i < l->count; i++) {
        PyObject *slot = PyTuple_GetItem(slots, i), *value = l->arguments[i];
        const struct form *form = (void *)PyBytes_AsString(PyList_GetItem(slot, SLOT_FORM));
        set = form->kind == 'm'   ? set_object(kernel, i, slot, lane, value)
              : form->kind == 'l' ? set_local(kernel, i, slot, value, &budget)
                                  : set_value(kernel, i, slot, form, value);
    }
    return set;
}

static cl_int enqueue(PyObject *queue, cl_kernel kernel, const struct geometry *g, PyObject *waits,
                      cl_event *event) {
    cl_uint count = waits == Py_None ? 0 : (cl_uint)(PyBytes_Size(waits) / sizeof(cl_event));
    return clEnqueueNDRangeKernel(PyLong_AsVoidPtr(queue), kernel, g->dimensions,
                                  g->has_offset ? g->offset : NULL, g->global,
                                  g->has_local ? g->local : NULL, count,
                                  count ? (cl_event *)PyBytes_AsString(waits) : NULL, event);
}

/* Under the lock. Gives the Event or None, or NotImplemented if nothing was enqueued. */
static PyObject *try_launch(PyObject *wrapper, PyObject *lane, const struct launch *l) {
    PyObject *plans = PyObject_GetAttr(wrapper, _plans_name);
    PyObject *plan = plans ? PyDict_GetItem(plans, lane) : NULL;
    PyObject *queue = plan ? peek(lane, direct_name) : NULL;
    Py_XDECREF(plans);
    struct geometry g;
    cl_event event = NULL;
    if (!queue || queue == Py_None) goto decline;
    if (l->local_size != Py_None && !read_sizes(l->local_size, g.local)) goto decline;
    PyObject *local = PyDict_GetItem(PyTuple_GetItem(plan, PLAN_LOCAL_SIZES), l->local_size);
    if (!local || !read_geometry(&g, l->global_size, local, l->offset) || !is_ordinary(&g))
        goto decline;
    cl_kernel kernel = PyLong_AsVoidPtr(PyTuple_GetItem(plan, PLAN_KERNEL));
    if (!set_arguments(kernel, plan, lane, l) || PyObject_SetAttr(lane, busy_name, Py_True) ||
        enqueue(queue, kernel, &g, l->waits, l->wants_event ? &event : NULL))
        goto decline;
    if (!event) Py_RETURN_NONE;
    PyObject *address = PyLong_FromVoidPtr(event);
    PyObject *made = address ? PyObject_CallFunctionObjArgs(make_event, lane, address, NULL) : NULL;
    Py_XDECREF(address);
    return made;
decline:
    PyErr_Clear();
    Py_RETURN_NOTIMPLEMENTED;
}

/* The lane of `queue` or of the scope's queue, if the kernel has run there; or else Python's pick. */
static PyObject *find_lane(PyObject *wrapper, PyObject *queue) {
    PyObject *scopes = queue == Py_None ? PyObject_CallNoArgs(scope_stack) : NULL;
    PyObject *chosen = queue;
    if (scopes) {
        PyObject *open = PyTuple_Size(scopes) ? scopes : outermost_scope;
        PyObject *scope = PySequence_GetItem(open, PySequence_Size(open) - 1);
        chosen = scope ? PyObject_GetAttr(scope, queue_name) : NULL;
        Py_XDECREF(scope);
    }
    PyObject *lane = chosen && chosen != Py_None ? PyObject_GetAttr(chosen, _lane_name) : NULL;
    PyObject *plans = lane ? PyObject_GetAttr(wrapper, _plans_name) : NULL;
    int is_known = plans && PyDict_Contains(plans, lane) == 1;
    Py_XDECREF(plans);
    if (scopes) Py_XDECREF(chosen);
    Py_XDECREF(scopes);
    if (is_known) return lane;
    Py_XDECREF(lane);
    PyErr_Clear();
    return PyObject_CallFunctionObjArgs(choose_lane, wrapper, queue, NULL);
}

static PyObject *lock_and_try(PyObject *wrapper, PyObject *queue, const struct launch *l) {
    PyObject *lane = find_lane(wrapper, queue), *result = NULL;
    PyObject *locking = lane ? peek(lane, locking_name) : NULL;
    PyObject *acquired = locking ? PyObject_CallNoArgs(PyTuple_GetItem(locking, 0)) : NULL;
    if (acquired) {
        PyObject *kind, *error, *trace;
        result = try_launch(wrapper, lane, l);
        PyErr_Fetch(&kind, &error, &trace);
        Py_DecRef(PyObject_CallNoArgs(PyTuple_GetItem(locking, 1)));
        PyErr_Restore(kind, error, trace);
    }
    Py_XDECREF(acquired);
    Py_XDECREF(lane);
    return result;
}

static PyObject *fall_back(PyObject *function, PyObject *self, PyObject *const *given,
                           Py_ssize_t count, PyObject *names) {
    PyObject *positional = PyTuple_New(count + 1), *named = PyDict_New(), *result = NULL;
    int is_ready = positional && named;
    for (Py_ssize_t i = 0; is_ready && i <= count; i++)
        PyTuple_SetItem(positional, i, Py_NewRef(i ? given[i - 1] : self));
    for (Py_ssize_t i = 0; is_ready && names && i < PyTuple_Size(names); i++)
        is_ready = !PyDict_SetItem(named, PyTuple_GetItem(names, i), given[count + i]);
    if (is_ready) result = PyObject_Call(function, positional, named);
    Py_XDECREF(positional);
    Py_XDECREF(named);
    return result;
}

static PyObject *method(PyObject *self, PyObject *const *given, Py_ssize_t count, PyObject *names,
                        int wants_event) {
    struct launch l = {NULL, Py_None, Py_None, Py_None, given + 1, count - 1, wants_event};
    PyObject *queue = Py_None;
    int is_simple = count > 0;
    for (Py_ssize_t i = 0; is_simple && names && i < PyTuple_Size(names); i++) {
        PyObject *name = PyTuple_GetItem(names, i), *value = given[count + i];
        if (name == local_size_name) l.local_size = value;
        else if (name == queue_name) queue = value;
        else if (name == offset_name) l.offset = value;
        else is_simple = 0;
    }
    if (is_simple) {
        l.global_size = given[0];
        PyObject *result = lock_and_try(self, queue, &l);
        if (result != Py_NotImplemented) return result;
        Py_DECREF(result);
    }
    return fall_back(checked[wants_event], self, given, count, names);
}

static PyObject *plain(PyObject *self, PyObject *const *given, Py_ssize_t count, PyObject *names) {
    return method(self, given, count, names, 0);
}
static PyObject *twin(PyObject *self, PyObject *const *given, Py_ssize_t count, PyObject *names) {
    return method(self, given, count, names, 1);
}

#define FUNCTION(function) (PyCFunction)(void (*)(void))function
static PyMethodDef methods[] = {
    {"__call__", FUNCTION(plain), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"enqueue", FUNCTION(twin), METH_FASTCALL | METH_KEYWORDS, NULL},
};

/* Puts the two methods in front of the class's own. `docs` are bytes that must stay alive. */
static PyObject *accelerate(PyObject *module, PyObject *given) {
    PyObject *class, *docs[2];
    if (!PyArg_ParseTuple(given, "O!(SS)OOOO", &PyType_Type, &class, docs, docs + 1, &scope_stack,
                          &outermost_scope, &choose_lane, &make_event))
        return NULL;
    Py_INCREF(given);
    for (int i = 0; i < 2; i++) {
        methods[i].ml_doc = PyBytes_AsString(docs[i]);
        if (!(checked[i] = PyObject_GetAttrString(class, methods[i].ml_name))) return NULL;
        PyObject *descriptor = PyDescr_NewMethod((PyTypeObject *)class, &methods[i]);
        int failed = !descriptor || PyObject_SetAttrString(class, methods[i].ml_name, descriptor);
        Py_XDECREF(descriptor);
        if (failed) return NULL;
    }
    Py_RETURN_NONE;
}

/* The same attempt for a launch whose wait list Python has resolved, under the lock. */
static PyObject *launch_after(PyObject *module, PyObject *const *given, Py_ssize_t count) {
    enum { WRAPPER, LANE, WAITS, WANTS_EVENT, LOCAL_SIZE, OFFSET, GLOBAL_SIZE, ARGUMENTS };
    if (count < ARGUMENTS) return PyErr_Format(PyExc_TypeError, "too few arguments");
    struct launch l = {given[GLOBAL_SIZE], given[LOCAL_SIZE], given[OFFSET], given[WAITS],
                       given + ARGUMENTS, count - ARGUMENTS, given[WANTS_EVENT] == Py_True};
    return try_launch(given[WRAPPER], given[LANE], &l);
}

/* For what Python has checked. It skips no argument, since others may have the handle. Returns
 * the status, the refused argument or -1, and the event. */
static PyObject *launch_prepared(PyObject *module, PyObject *const *given, Py_ssize_t count) {
    enum { PLAN, QUEUE, VALUES, GLOBAL_SIZE, LOCAL_SIZE, OFFSET, WAITS, WANTS_EVENT, COUNT };
    struct geometry g;
    if (count != COUNT || !read_geometry(&g, given[GLOBAL_SIZE], given[LOCAL_SIZE], given[OFFSET]))
        return PyErr_Format(PyExc_TypeError, "the launch has not been prepared");
    cl_kernel kernel = PyLong_AsVoidPtr(PyTuple_GetItem(given[PLAN], PLAN_KERNEL));
    PyObject *slots = PyTuple_GetItem(given[PLAN], PLAN_SLOTS);
    for (int i = 0; i < PyTuple_Size(slots); i++) {
        cl_int status =
            set_prepared(kernel, i, PyTuple_GetItem(slots, i), PyTuple_GetItem(given[VALUES], i));
        if (status) return Py_BuildValue("iii", status, i, 0);
    }
    cl_event event = NULL;
    cl_int status = enqueue(given[QUEUE], kernel, &g, given[WAITS],
                            given[WANTS_EVENT] == Py_True ? &event : NULL);
    return Py_BuildValue("iiN", status, -1, PyLong_FromVoidPtr(event));
}

static PyMethodDef functions[] = {
    {"accelerate", accelerate, METH_VARARGS, NULL},
    {"launch_after", FUNCTION(launch_after), METH_FASTCALL, NULL},
    {"launch_prepared", FUNCTION(launch_prepared), METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};

#define INTERN(name) (name##_name = PyUnicode_InternFromString(#name)) &&

int clc_add_launch_functions(void) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *module = PyImport_ImportModule("clcommons._native");
    int added = module && NAMES(INTERN) !PyModule_AddFunctions(module, functions);
    Py_XDECREF(module);
    PyErr_Clear();
    PyGILState_Release(gil);
    return added;
}
