/* The one-call launch.
 *
 * programs/plan.py decides what a kernel accepts and leaves its verdicts in a plan. `launch` only
 * recognises what the plan has accepted, and declines anything else, so that Python can convert it
 * or explain it. It runs no Python code, which makes setting and enqueueing one step.
 *
 * These are Python functions, not CFFI ones, because CFFI gives up the GIL around every call:
 * threads would then trade it on each launch, at several times the cost of the launch.
 * The caller holds the context's lock.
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

static PyObject *tickets_name, *dtype_name, *nbytes_name, *direct_name, *busy_name;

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

/* Bytes are passed as they are, an int is a local size, and a tuple holds an SVM address. Each
 * handle has one bytes object for life, so a new object at an old address is never skipped. */
static cl_int set_prepared(cl_kernel kernel, cl_uint index, PyObject *slot, PyObject *value) {
    if (PyList_GetItem(slot, SLOT_LAST) == value && !PyLong_CheckExact(value)) return CL_SUCCESS;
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

/* A ticket is (stamp, prepared value). Its stamp, a list, is emptied to revoke it. */
static int set_object(cl_kernel kernel, cl_uint index, PyObject *slot, PyObject *lane,
                      PyObject *value) {
    PyObject *found = has_type(value, slot) ? peek(value, tickets_name) : NULL;
    if (found) found = PyDict_GetItem(found, lane);
    if (found) found = PyDict_GetItem(found, PyList_GetItem(slot, SLOT_ACCEPTED));
    return found && PyList_Size(PyTuple_GetItem(found, 0)) &&
           !set_prepared(kernel, index, slot, PyTuple_GetItem(found, 1));
}

static int set_local(cl_kernel kernel, cl_uint index, PyObject *slot, PyObject *value,
                     Py_ssize_t *budget) {
    PyObject *nbytes = has_accepted_dtype(value, slot) ? peek(value, nbytes_name) : NULL;
    Py_ssize_t size = nbytes ? PyLong_AsSsize_t(nbytes) : -1;
    return size > 0 && (*budget -= size) >= 0 && !set_prepared(kernel, index, slot, nbytes);
}

static int set_arguments(cl_kernel kernel, PyObject *plan, PyObject *lane, PyObject *arguments) {
    PyObject *slots = PyTuple_GetItem(plan, PLAN_SLOTS);
    Py_ssize_t budget = PyLong_AsSsize_t(PyTuple_GetItem(plan, PLAN_LOCAL_BUDGET));
    Py_ssize_t count = PyTuple_Size(slots);
    int set = PyTuple_Size(arguments) == count;
    for (cl_uint i = 0; set && i < count; i++) {
        PyObject *slot = PyTuple_GetItem(slots, i), *value = PyTuple_GetItem(arguments, i);
        const struct form *form = (void *)PyBytes_AsString(PyList_GetItem(slot, SLOT_FORM));
        set = form->kind == 'm'   ? set_object(kernel, i, slot, lane, value)
              : form->kind == 'l' ? set_local(kernel, i, slot, value, &budget)
                                  : set_value(kernel, i, slot, form, value);
    }
    return set;
}

enum { PLAN, QUEUE, GLOBAL_SIZE, ARGUMENTS, LOCAL_SIZE, OFFSET, WAITS, WANT_EVENT, PARAMETER_COUNT };

static cl_int enqueue(PyObject *const *given, PyObject *queue, cl_kernel kernel,
                      const struct geometry *g, cl_event *event) {
    cl_uint waits = given[WAITS] == Py_None ? 0 : PyBytes_Size(given[WAITS]) / sizeof(cl_event);
    return clEnqueueNDRangeKernel(PyLong_AsVoidPtr(queue), kernel, g->dimensions,
                                  g->has_offset ? g->offset : NULL, g->global,
                                  g->has_local ? g->local : NULL, waits,
                                  waits ? (cl_event *)PyBytes_AsString(given[WAITS]) : NULL,
                                  given[WANT_EVENT] == Py_True ? event : NULL);
}

/* Returns the event's address (0 without one), or None if nothing was enqueued. */
static PyObject *launch(PyObject *module, PyObject *const *given, Py_ssize_t count) {
    if (count != PARAMETER_COUNT) return PyErr_Format(PyExc_TypeError, "wrong number of arguments");
    PyObject *plan = given[PLAN], *lane = given[QUEUE], *queue = peek(lane, direct_name);
    struct geometry g;
    cl_event event = NULL;
    if (plan == Py_None || !queue || queue == Py_None) goto decline;
    if (given[LOCAL_SIZE] != Py_None && !read_sizes(given[LOCAL_SIZE], g.local)) goto decline;
    PyObject *local = PyDict_GetItem(PyTuple_GetItem(plan, PLAN_LOCAL_SIZES), given[LOCAL_SIZE]);
    if (!local || !read_geometry(&g, given[GLOBAL_SIZE], local, given[OFFSET]) || !is_ordinary(&g))
        goto decline;
    cl_kernel kernel = PyLong_AsVoidPtr(PyTuple_GetItem(plan, PLAN_KERNEL));
    if (!set_arguments(kernel, plan, lane, given[ARGUMENTS]) ||
        PyObject_SetAttr(lane, busy_name, Py_True) || enqueue(given, queue, kernel, &g, &event))
        goto decline;
    return PyLong_FromVoidPtr(event);
decline:
    PyErr_Clear();
    Py_RETURN_NONE;
}

/* For what Python has checked. Returns the status, the refused argument or -1, and the event. */
static PyObject *launch_prepared(PyObject *module, PyObject *const *given, Py_ssize_t count) {
    struct geometry g;
    if (count != PARAMETER_COUNT ||
        !read_geometry(&g, given[GLOBAL_SIZE], given[LOCAL_SIZE], given[OFFSET]))
        return PyErr_Format(PyExc_TypeError, "the launch has not been prepared");
    cl_kernel kernel = PyLong_AsVoidPtr(PyTuple_GetItem(given[PLAN], PLAN_KERNEL));
    PyObject *slots = PyTuple_GetItem(given[PLAN], PLAN_SLOTS);
    for (int i = 0; i < PyTuple_Size(slots); i++) {
        cl_int status = set_prepared(kernel, i, PyTuple_GetItem(slots, i),
                                     PyTuple_GetItem(given[ARGUMENTS], i));
        if (status) return Py_BuildValue("iii", status, i, 0);
    }
    cl_event event = NULL;
    cl_int status = enqueue(given, given[QUEUE], kernel, &g, &event);
    return Py_BuildValue("iiN", status, -1, PyLong_FromVoidPtr(event));
}

static PyMethodDef functions[] = {
    {"launch", (PyCFunction)(void (*)(void))launch, METH_FASTCALL, NULL},
    {"launch_prepared", (PyCFunction)(void (*)(void))launch_prepared, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};

int clc_add_launch_functions(void) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *module = PyImport_ImportModule("clcommons._native");
    int added = module && (tickets_name = PyUnicode_InternFromString("_tickets")) &&
                (dtype_name = PyUnicode_InternFromString("dtype")) &&
                (nbytes_name = PyUnicode_InternFromString("nbytes")) &&
                (direct_name = PyUnicode_InternFromString("direct")) &&
                (busy_name = PyUnicode_InternFromString("busy")) &&
                !PyModule_AddFunctions(module, functions);
    Py_XDECREF(module);
    PyErr_Clear();
    PyGILState_Release(gil);
    return added;
}
