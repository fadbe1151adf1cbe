/* Setting the arguments of a launch.
 *
 * programs/launch/arguments.py decides what a parameter takes, and remembers what it has accepted.
 * This file only recognises those values, and runs no Python code.
 */
#include <CL/clcommons_core.h>
#include <float.h>

/* A rule's `form` is the bytes of this. */
struct form {
    int32_t kind;  /* 'm'emory or other object, 'l'ocal, 'i'nt, 'u'nsigned, 'f'loat, 'r'ecord */
    int32_t width; /* of one lane */
    int32_t lanes;
    int32_t size;
};

static int is_number_for(PyObject *value, PyObject *rule, const struct form *form) {
    return PyLong_CheckExact(value) || (form->kind == 'f' && PyFloat_CheckExact(value)) ||
           PySet_Contains(FIELD(rule, Rule, numbers), (PyObject *)Py_TYPE(value)) == 1;
}

/* The way through a double can change a NaN's payload, and round a large integer twice. */
static int narrows_to_float(PyObject *value, double wide) {
    uint64_t bits;
    memcpy(&bits, &wide, sizeof bits);
    if (!isfinite(wide)) return !(bits << 13);
    return fabs(wide) < 0x1p53 || (fabs(wide) <= FLT_MAX && !PyIndex_Check(value));
}

static int pack_number(PyObject *value, const struct form *form, char *out) {
    if (form->kind == 'f') {
        double wide = PyFloat_AsDouble(value);
        if (wide == -1 && PyErr_Occurred()) return 0;
        if (form->width == 4 && !narrows_to_float(value, wide)) return 0;
        if (form->width == 4) *(float *)out = (float)wide;
        else *(double *)out = wide;
        return 1;
    }
    PyObject *whole = PyNumber_Index(value);
    if (!whole) return 0;
    int is_signed = form->kind == 'i', bits = 8 * form->width - is_signed;
    int64_t number = is_signed ? PyLong_AsLongLong(whole) : (int64_t)PyLong_AsUnsignedLongLong(whole);
    Py_DECREF(whole);
    if (number == -1 && PyErr_Occurred()) return 0;
    if (bits < 63 && (number >= 1LL << bits || number < -(1LL << bits) * is_signed)) return 0;
    if (form->width == 1) *(uint8_t *)out = (uint8_t)number;
    else if (form->width == 2) *(uint16_t *)out = (uint16_t)number;
    else if (form->width == 4) *(uint32_t *)out = (uint32_t)number;
    else *(uint64_t *)out = (uint64_t)number;
    return 1;
}

/* The dtype that a NumPy value or a Local of this type was accepted with, or NULL. */
#define accepted_dtype(value, rule) LOOK_UP(FIELD(rule, Rule, dtypes), (PyObject *)Py_TYPE(value))

static int set_record(cl_kernel kernel, cl_uint index, PyObject *rule, const struct form *form,
                      PyObject *value) {
    PyObject *accepted = accepted_dtype(value, rule);
    PyObject *dtype = accepted ? PyObject_GetAttr(value, python.dtype_name) : NULL;
    Py_XDECREF(dtype);
    Py_buffer view;
    if (!dtype || dtype != accepted || PyObject_GetBuffer(value, &view, PyBUF_SIMPLE)) return 0;
    STORE(rule, Rule, last, Py_None); /* an array can change between launches */
    int set = view.len == form->size && !clSetKernelArg(kernel, index, view.len, view.buf);
    PyBuffer_Release(&view);
    return set;
}

static int set_value(cl_kernel kernel, cl_uint index, PyObject *rule, const struct form *form,
                     PyObject *value) {
    if (FIELD(rule, Rule, last) == value && value != Py_None && !PyBytes_CheckExact(value)) return 1;
    double room[16];
    char *packed = (char *)room;
    if (form->lanes == 1 && is_number_for(value, rule, form)) {
        if (!pack_number(value, form, packed)) return 0;
    } else if (form->lanes > 1 && PyTuple_CheckExact(value) && Py_SIZE(value) == form->lanes) {
        memset(packed, 0, form->size);
        for (int lane = 0; lane < form->lanes; lane++, packed += form->width) {
            PyObject *number = PyTuple_GetItem(value, lane);
            if (!is_number_for(number, rule, form) || !pack_number(number, form, packed)) return 0;
        }
    } else {
        return set_record(kernel, index, rule, form, value);
    }
    int set = !clSetKernelArg(kernel, index, form->size, room);
    STORE(rule, Rule, last, set ? value : Py_None);
    return set;
}

/* Bytes are passed as they are, an int is a local size, and a tuple holds an SVM address. */
cl_int clc_set_prepared(cl_kernel kernel, cl_uint index, PyObject *rule, PyObject *value) {
    cl_int status;
    if (PyBytes_CheckExact(value))
        status = clSetKernelArg(kernel, index, Py_SIZE(value), PyBytes_AsString(value));
    else if (PyLong_CheckExact(value))
        status = clSetKernelArg(kernel, index, PyLong_AsSize_t(value), NULL);
    else
        status =
            clSetKernelArgSVMPointer(kernel, index, PyLong_AsVoidPtr(PyTuple_GetItem(value, 0)));
    STORE(rule, Rule, last, status ? Py_None : value);
    return status;
}

/* What the driver is given for a wrapper that such a parameter has accepted, or NULL. */
static PyObject *checked_argument(struct command *c, PyObject *rule, PyObject *value) {
    int may_stand_in = !IS(value, Buffer) && c->mode == CLC_PLAIN && IS_A(value, KernelArgument);
    if (may_stand_in && !(value = FIELD(value, KernelArgument, _stand_in))) return NULL;
    PyObject *resource = live_resource(value), *layout = Py_None;
    if (clc_add_access(c, value, FIELD(rule, Rule, writes) == Py_True)) {
        layout = FIELD(value, Memory, _layout);
        PyObject *ordinary = FIELD(resource, Storage, ordinary_argument);
        if (ordinary != Py_None && layout == FIELD(resource, Storage, layout) &&
            LOOK_UP(FIELD(rule, Rule, dtypes), FIELD(layout, Layout, element)))
            return ordinary;
    } else if (!resource || !IS_A(resource, ContextResource) ||
               FIELD(resource, Resource, lock) != FIELD(c->queue, Resource, lock)) {
        return NULL;
    }
    PyObject *checked = FIELD(resource, ContextResource, checked);
    PyObject *by_type = checked ? LOOK_UP(checked, layout) : NULL;
    return by_type ? LOOK_UP(by_type, FIELD(rule, Rule, parameter_type)) : NULL;
}

/* Each handle has one prepared value for life, so a new object at an old address is never skipped. */
static int set_object(struct command *c, cl_kernel kernel, cl_uint index, PyObject *rule,
                      PyObject *value) {
    PyObject *prepared = checked_argument(c, rule, value), *last = FIELD(rule, Rule, last);
    if (!prepared || prepared == last) return prepared != NULL;
    /* Python makes a new kernel object to get rid of an SVM address. */
    if (PyTuple_CheckExact(last) && !PyTuple_CheckExact(prepared)) return 0;
    return !clc_set_prepared(kernel, index, rule, prepared);
}

static int set_local(cl_kernel kernel, cl_uint index, PyObject *rule, PyObject *value,
                     Py_ssize_t *budget) {
    PyObject *nbytes = IS(value, Local) ? FIELD(value, Local, nbytes) : NULL;
    if (!nbytes || FIELD(value, Local, item) != accepted_dtype(value, rule)) return 0;
    Py_ssize_t size = PyLong_AsSsize_t(nbytes);
    return size > 0 && (*budget -= size) >= 0 && !clc_set_prepared(kernel, index, rule, nbytes);
}

int clc_set_arguments(struct command *c, cl_kernel kernel, PyObject *plan, PyObject *const *values) {
    PyObject *rules = FIELD(plan, Plan, rules);
    Py_ssize_t budget = (Py_ssize_t)NUMBER(plan, Plan, local_budget), count = PyTuple_Size(rules);
    int set = 1;
    for (cl_uint i = 0; set && i < count; i++) {
        PyObject *rule = PyTuple_GetItem(rules, i);
        const struct form *form = (void *)PyBytes_AsString(FIELD(rule, Rule, form));
        set = form->kind == 'm'   ? set_object(c, kernel, i, rule, values[i])
              : form->kind == 'l' ? set_local(kernel, i, rule, values[i], &budget)
                                  : set_value(kernel, i, rule, form, values[i]);
    }
    return set;
}
