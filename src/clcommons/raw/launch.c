/* Calling a kernel.
 *
 * This takes a launch like one that programs/launch/state.py has checked. It declines anything else,
 * and Python then converts it or explains it. The context's lock is held from the first argument to
 * the enqueue, so threads may share a kernel.
 */
#include <CL/clcommons_core.h>

enum { MOST_ARGUMENTS = 128 };

struct launch {
    cl_kernel kernel;
    cl_uint dimensions;
    size_t global[3], local[3], offset[3];
    int has_local, has_offset;
};

static PyObject *checked_methods[2]; /* they bind Python's `__call__` and `enqueue` to a kernel */

static int read_size(PyObject *value, size_t *size) {
    if (PyLong_CheckExact(value)) return (*size = PyLong_AsSize_t(value)) != (size_t)-1;
    if (PySet_Contains(python.integers, (PyObject *)Py_TYPE(value)) != 1) return 0;
    Py_ssize_t number = PyNumber_AsSsize_t(value, PyExc_OverflowError);
    *size = (size_t)number;
    return number >= 0;
}

/* The number of dimensions, or 0 unless `value` is a size or a tuple of up to three. */
static cl_uint read_sizes(PyObject *value, size_t *sizes) {
    int is_tuple = PyTuple_CheckExact(value);
    Py_ssize_t count = is_tuple ? Py_SIZE(value) : 1;
    if (count > 3) return 0;
    for (Py_ssize_t i = 0; i < count; i++)
        if (!read_size(is_tuple ? PyTuple_GetItem(value, i) : value, sizes + i)) return 0;
    return (cl_uint)count;
}

static int read_geometry(struct launch *g, PyObject *global, PyObject *local, PyObject *offset) {
    g->has_local = local != Py_None;
    g->has_offset = offset != Py_None;
    return (g->dimensions = read_sizes(global, g->global)) &&
           (!g->has_local || read_sizes(local, g->local) == g->dimensions) &&
           (!g->has_offset || read_sizes(offset, g->offset) == g->dimensions);
}

/* Not empty, divisible, and too small to meet any device's limit. */
static int is_ordinary(const struct launch *g) {
    uint64_t items = 1;
    for (cl_uint i = 0; i < g->dimensions; i++) {
        if (!g->global[i] || g->global[i] > INT32_MAX) return 0;
        if ((items *= g->global[i]) > INT32_MAX) return 0;
        if (g->has_local && g->global[i] % g->local[i]) return 0;
        if (g->has_offset && g->offset[i] > INT32_MAX) return 0;
    }
    return 1;
}

static cl_int enqueue(void *launch, cl_command_queue queue, cl_uint n, const cl_event *waits,
                      cl_event *made) {
    const struct launch *g = launch;
    return clEnqueueNDRangeKernel(queue, g->kernel, g->dimensions, g->has_offset ? g->offset : NULL,
                                  g->global, g->has_local ? g->local : NULL, n, waits, made);
}

/* The local size that Python has found right for these sizes, or NULL. */
static PyObject *checked_local_size(PyObject *plan, PyObject *global, PyObject *local) {
    size_t sizes[3];
    if (local == Py_None && FIELD(plan, Plan, default_local)) return FIELD(plan, Plan, default_local);
    if (!read_sizes(local == Py_None ? global : local, sizes)) return NULL;
    return local == Py_None ? LOOK_UP(FIELD(plan, Plan, local_for_global), global)
                            : LOOK_UP(FIELD(plan, Plan, local_sizes), local);
}

enum { LOCAL_SIZE, OFFSET, QUEUE, WAIT_FOR };

/* Gives what `clc_try_to_issue` does. `given` is the global size and then the arguments. */
static PyObject *try_to_launch(PyObject *self, PyObject *const *given, Py_ssize_t count,
                               PyObject **options, long mode) {
    struct launch g;
    struct access accesses[MOST_ARGUMENTS];
    struct command c = {NULL, python.launch_kind, NULL, NULL, mode, accesses, 0, enqueue, &g};
    PyObject *kernel = live_resource(self), *event = Py_NotImplemented;
    if (!kernel || count > MOST_ARGUMENTS) return event;
    c.queue = clc_choose_queue(kernel, options[QUEUE]);
    if (!c.queue || clc_lock(c.queue, 1) < 0) return Py_XDECREF(c.queue), NULL;
    PyObject *plans = FIELD(kernel, KernelState, checked_plans), *local = NULL;
    PyObject *plan = LOOK_UP(plans, FIELD(c.queue, QueueState, device));
    if (plan && live_resource(self) && PyTuple_Size(FIELD(plan, Plan, rules)) == count - 1) {
        g.kernel = PyLong_AsVoidPtr(FIELD(plan, Plan, kernel));
        local = checked_local_size(plan, given[0], options[LOCAL_SIZE]);
    }
    if (local && read_geometry(&g, given[0], local, options[OFFSET]) && is_ordinary(&g) &&
        clc_set_arguments(&c, g.kernel, plan, given + 1))
        event = clc_try_to_issue(&c, options[WAIT_FOR]);
    else PyErr_Clear();
    clc_unlock(c.queue);
    Py_DECREF(c.queue);
    return event;
}

static PyObject *method(PyObject *self, PyObject *const *given, Py_ssize_t count, PyObject *names,
                        int wants_event) {
    PyObject *options[] = {Py_None, Py_None, Py_None, Py_None};
    int is_usual = count > 0;
    for (Py_ssize_t i = 0; is_usual && names && i < PyTuple_Size(names); i++) {
        PyObject *name = PyTuple_GetItem(names, i), *value = given[count + i];
        if (name == python.local_size_name) options[LOCAL_SIZE] = value;
        else if (name == python.queue_name) options[QUEUE] = value;
        else if (name == python.wait_for_name) options[WAIT_FOR] = value;
        else if (name == python.offset_name) options[OFFSET] = value;
        else is_usual = 0;
    }
    long mode = wants_event ? CLC_EVENT : CLC_PLAIN;
    PyObject *event = is_usual ? try_to_launch(self, given, count, options, mode) : Py_NotImplemented;
    if (event != Py_NotImplemented) return clc_deliver(event, mode);
    PyObject *checked = CALL(checked_methods[wants_event], self);
    event = checked ? PyObject_Vectorcall(checked, given, count, names) : NULL;
    Py_XDECREF(checked);
    return event;
}

static PyObject *plain(PyObject *self, PyObject *const *given, Py_ssize_t count, PyObject *names) {
    return method(self, given, count, names, 0);
}
static PyObject *twin(PyObject *self, PyObject *const *given, Py_ssize_t count, PyObject *names) {
    return method(self, given, count, names, 1);
}

/* Calling a kernel. Python's own way to a `__call__` would cost as much as all the checks. */
static Py_ssize_t vectorcall_offset;

static PyObject *vectorcall(PyObject *self, PyObject *const *given, size_t count, PyObject *names) {
    return method(self, given, PyVectorcall_NARGS(count), names, 0);
}

/* Python comes here while a kernel has no pointer to the function above. */
static PyObject *first_call(PyObject *self, PyObject *positional, PyObject *named) {
    *(void **)((char *)self + vectorcall_offset) = (void *)vectorcall;
    PyObject *bound = PyObject_GetAttrString(self, "__call__");
    PyObject *result = bound ? PyObject_Call(bound, positional, named) : NULL;
    Py_XDECREF(bound);
    return result;
}

static PyMethodDef methods[] = {
    {"__call__", FUNCTION(plain), METH_FASTCALL | METH_KEYWORDS | METH_COEXIST, NULL},
    {"enqueue", FUNCTION(twin), METH_FASTCALL | METH_KEYWORDS, NULL},
    {0}};

/* A subclass whose two methods try the launch here first. Its name and docs are bytes. */
static PyObject *accelerate(PyObject *module, PyObject *given) {
    PyObject *class;
    const char *name;
    if (!PyArg_ParseTuple(given, "Ony(Oy)(Oy)", &class, &vectorcall_offset, &name, checked_methods,
                          &methods[0].ml_doc, checked_methods + 1, &methods[1].ml_doc))
        return NULL;
    Py_INCREF(given); /* all of it stays in use */
    PyMemberDef members[] = {{"__vectorcalloffset__", Py_T_PYSSIZET, vectorcall_offset, Py_READONLY}, {0}};
    PyType_Slot slots[] = {
        {Py_tp_call, (void *)first_call}, {Py_tp_methods, methods}, {Py_tp_members, members}, {0}};
    PyType_Spec spec = {name, (int)(vectorcall_offset + sizeof(void *)), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_VECTORCALL, slots};
    return PyType_FromSpecWithBases(&spec, class);
}

/* The step of a launch that Python has checked. Gives the status, and a refused argument or -1. */
static PyObject *launch_prepared(PyObject *module, PyObject *const *given, Py_ssize_t count) {
    enum { PLAN, VALUES, GLOBAL, LOCAL, START, ON, COUNT, WAITS, MADE };
    struct launch g = {PyLong_AsVoidPtr(FIELD(given[PLAN], Plan, kernel))};
    if (!read_geometry(&g, given[GLOBAL], given[LOCAL], given[START]))
        return PyErr_Format(PyExc_TypeError, "the launch has not been prepared");
    PyObject *rules = FIELD(given[PLAN], Plan, rules);
    for (int i = 0; i < PyTuple_Size(rules); i++) {
        PyObject *value = PyTuple_GetItem(given[VALUES], i);
        cl_int status = clc_set_prepared(g.kernel, i, PyTuple_GetItem(rules, i), value);
        if (status) return Py_BuildValue("ii", status, i);
    }
    cl_int status = enqueue(&g, PyLong_AsVoidPtr(given[ON]), (cl_uint)PyLong_AsLong(given[COUNT]),
                            PyLong_AsVoidPtr(given[WAITS]), PyLong_AsVoidPtr(given[MADE]));
    return Py_BuildValue("ii", status, -1);
}

PyMethodDef clc_launch_functions[] = {{"accelerate", accelerate, METH_VARARGS},
                                      {"launch_prepared", FUNCTION(launch_prepared), METH_FASTCALL}, {0}};
