/* The one-call launch.
 *
 * It takes a launch like one that programs/plan.py has checked. It declines anything else, and
 * Python then converts it or explains it. Under the context's lock it runs no Python code between
 * the first argument and the enqueue, which makes them one step.
 *
 * These are Python functions, because a CFFI function cannot be given Python's objects.
 */
#include <CL/clcommons_launch.h>
#include <structmember.h>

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

struct python python;

/* What programs/kernel.py hands over, and the functions that the two methods fall back on. */
static PyObject *integers, *scope_stack, *outermost_scope, *choose_lane, *make_event, *checked[2];

static int read_size(PyObject *value, size_t *size) {
    if (PyLong_CheckExact(value)) return (*size = PyLong_AsSize_t(value)) != (size_t)-1;
    if (PySet_Contains(integers, (PyObject *)Py_TYPE(value)) != 1) return 0;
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

static cl_int enqueue(PyObject *queue, cl_kernel kernel, const struct geometry *g, PyObject *waits,
                      cl_event *event) {
    cl_uint count = waits == Py_None ? 0 : (cl_uint)(Py_SIZE(waits) / sizeof(cl_event));
    return clEnqueueNDRangeKernel(PyLong_AsVoidPtr(queue), kernel, g->dimensions,
                                  g->has_offset ? g->offset : NULL, g->global,
                                  g->has_local ? g->local : NULL, count,
                                  count ? (cl_event *)PyBytes_AsString(waits) : NULL, event);
}

/* Under the lock. Gives the Event or None, or NotImplemented if nothing was enqueued. */
static PyObject *try_launch(PyObject *wrapper, PyObject *lane, PyObject *queue,
                            const struct launch *l) {
    PyObject *plan = admitted(wrapper, lane, Py_None);
    struct geometry g;
    cl_event event = NULL;
    if (!plan || queue == Py_None) goto decline;
    PyObject *local = FIELD(plan, Plan, default_local);
    if (l->local_size != Py_None) {
        if (!read_sizes(l->local_size, g.local)) goto decline;
        local = PyDict_GetItemWithError(FIELD(plan, Plan, local_sizes), l->local_size);
    }
    if (!local || !read_geometry(&g, l->global_size, local, l->offset) || !is_ordinary(&g))
        goto decline;
    cl_kernel kernel = PyLong_AsVoidPtr(FIELD(plan, Plan, kernel));
    if (!clc_set_arguments(kernel, plan, lane, l->arguments, l->count)) goto decline;
    if (FIELD(lane, Lane, busy) != Py_True && PyObject_SetAttr(lane, python.busy_name, Py_True))
        goto decline;
    if (enqueue(queue, kernel, &g, l->waits, l->wants_event ? &event : NULL)) goto decline;
    if (!event) Py_RETURN_NONE;
    PyObject *address = PyLong_FromVoidPtr(event);
    PyObject *made = address ? PyObject_CallFunctionObjArgs(make_event, lane, address, NULL) : NULL;
    Py_XDECREF(address);
    return made;
decline:
    PyErr_Clear();
    Py_RETURN_NOTIMPLEMENTED;
}

static int is_live(PyObject *wrapper) {
    PyObject *owner = FIELD(wrapper, Handle, _owner);
    return FIELD(wrapper, Handle, _released) == Py_False &&
           (owner == Py_None || (owner && resource_of(owner) && is_live(owner)));
}

/* The lane of a live Queue of the kernel's context, or NULL. */
static PyObject *lane_of(PyObject *queue, PyObject *wrapper) {
    PyObject *lane = resource_of(queue), *kernel = resource_of(wrapper);
    int is_plain = lane && kernel && Py_IS_TYPE(lane, python.Lane) && is_live(queue) &&
                   FIELD(lane, Resource, lock) == FIELD(kernel, Resource, lock);
    return is_plain ? Py_NewRef(lane) : NULL;
}

static PyObject *lane_in_scope(PyObject *wrapper) {
    PyObject *open = PyObject_CallNoArgs(scope_stack);
    PyObject *scope = !open           ? NULL
                      : Py_SIZE(open) ? Py_NewRef(PyTuple_GetItem(open, Py_SIZE(open) - 1))
                                      : PySequence_GetItem(outermost_scope, 0);
    PyObject *lane = scope ? lane_of(FIELD(scope, Scope, queue), wrapper) : NULL;
    Py_XDECREF(scope);
    Py_XDECREF(open);
    return lane;
}

static PyObject *lock_and_try(PyObject *wrapper, PyObject *queue, const struct launch *l) {
    PyObject *lane = queue == Py_None ? lane_in_scope(wrapper) : lane_of(queue, wrapper);
    if (!lane && !PyErr_Occurred())
        lane = PyObject_CallFunctionObjArgs(choose_lane, wrapper, queue, NULL);
    if (!lane) return NULL;
    PyObject *locking = FIELD(lane, Lane, locking), *result = NULL;
    PyObject *acquired = PyObject_CallNoArgs(PyTuple_GetItem(locking, 0));
    if (acquired) {
        PyObject *kind, *error, *trace;
        result = try_launch(wrapper, lane, FIELD(lane, Lane, direct), l);
        if (!result) PyErr_Fetch(&kind, &error, &trace);
        Py_XDECREF(PyObject_CallNoArgs(PyTuple_GetItem(locking, 1)));
        if (!result) PyErr_Restore(kind, error, trace);
        Py_DECREF(acquired);
    }
    Py_DECREF(lane);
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
        if (name == python.local_size_name) l.local_size = value;
        else if (name == python.queue_name) queue = value;
        else if (name == python.offset_name) l.offset = value;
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

#define FUNCTION(function) (PyCFunction)(void (*)(void))function
static PyMethodDef methods[] = {
    {"__call__", FUNCTION(plain), METH_FASTCALL | METH_KEYWORDS | METH_COEXIST, NULL},
    {"enqueue", FUNCTION(twin), METH_FASTCALL | METH_KEYWORDS, NULL},
    {NULL, NULL, 0, NULL},
};

/* Sets `offset` to that of one of the class's own __slots__. */
static int find_field(PyTypeObject *class, const char *name, Py_ssize_t *offset) {
    for (PyMemberDef *slot = PyType_GetSlot(class, Py_tp_members); slot && slot->name; slot++)
        if (!strcmp(slot->name, name)) return (*offset = slot->offset) > 0;
    PyErr_Format(PyExc_TypeError, "%R has no slot %s", class, name);
    return 0;
}

#define FIND_CLASS(class) (python.class = (PyTypeObject *)PyMapping_GetItemString(classes, #class)) &&
#define FIND_FIELD(class, name) find_field(python.class, #name, &python.class##name) &&
#define INTERN(name) (python.name##_name = PyUnicode_InternFromString(#name))

static int learn_layout(PyObject *classes) {
    return CLASSES(FIND_CLASS) FIELDS(FIND_FIELD) INTERN(busy) && INTERN(dtype) &&
           INTERN(local_size) && INTERN(offset) && INTERN(queue);
}

static PyObject *subclass_of(PyObject *class) {
    PyObject *size = PyObject_GetAttrString(class, "__basicsize__");
    if (!size) return NULL;
    vectorcall_offset = PyLong_AsSsize_t(size);
    Py_DECREF(size);
    PyMemberDef members[] = {{"__vectorcalloffset__", T_PYSSIZET, vectorcall_offset, READONLY}, {0}};
    PyType_Slot slots[] = {
        {Py_tp_call, (void *)first_call}, {Py_tp_methods, methods}, {Py_tp_members, members}, {0}};
    PyType_Spec spec = {"clcommons.programs.kernel.Kernel", (int)(vectorcall_offset + sizeof(void *)),
                        0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_VECTORCALL, slots};
    return PyType_FromSpecWithBases(&spec, class);
}

/* A subclass whose two methods try the launch here first. `docs` are bytes that must stay alive. */
static PyObject *accelerate(PyObject *module, PyObject *given) {
    PyObject *class, *docs[2], *classes;
    if (!PyArg_ParseTuple(given, "O!(SS)OOOOOO", &PyType_Type, &class, docs, docs + 1, &classes,
                          &integers, &scope_stack, &outermost_scope, &choose_lane, &make_event) ||
        !learn_layout(classes))
        return NULL;
    Py_INCREF(given);
    for (int i = 0; i < 2; i++) {
        methods[i].ml_doc = PyBytes_AsString(docs[i]);
        if (!(checked[i] = PyObject_GetAttrString(class, methods[i].ml_name))) return NULL;
    }
    python.Kernel = (PyTypeObject *)subclass_of(class);
    return Py_XNewRef((PyObject *)python.Kernel);
}

/* The same attempt for a launch whose wait list Python has resolved, under the lock. */
static PyObject *launch_after(PyObject *module, PyObject *const *given, Py_ssize_t count) {
    enum { WRAPPER, LANE, QUEUE, WAITS, WANTS_EVENT, GLOBAL_SIZE, LOCAL_SIZE, OFFSET, ARGUMENTS };
    if (count < ARGUMENTS) return PyErr_Format(PyExc_TypeError, "too few arguments");
    struct launch l = {given[GLOBAL_SIZE], given[LOCAL_SIZE], given[OFFSET], given[WAITS],
                       given + ARGUMENTS, count - ARGUMENTS, given[WANTS_EVENT] == Py_True};
    return try_launch(given[WRAPPER], given[LANE], given[QUEUE], &l);
}

/* For what Python has checked. Returns the status, the refused argument or -1, and the event. */
static PyObject *launch_prepared(PyObject *module, PyObject *const *given, Py_ssize_t count) {
    enum { PLAN, QUEUE, VALUES, GLOBAL_SIZE, LOCAL_SIZE, OFFSET, WAITS, WANTS_EVENT, COUNT };
    struct geometry g;
    if (count != COUNT || !read_geometry(&g, given[GLOBAL_SIZE], given[LOCAL_SIZE], given[OFFSET]))
        return PyErr_Format(PyExc_TypeError, "the launch has not been prepared");
    cl_kernel kernel = PyLong_AsVoidPtr(FIELD(given[PLAN], Plan, kernel));
    PyObject *rules = FIELD(given[PLAN], Plan, rules);
    for (int i = 0; i < Py_SIZE(rules); i++) {
        PyObject *value = PyTuple_GetItem(given[VALUES], i);
        cl_int status = clc_set_prepared(kernel, i, PyTuple_GetItem(rules, i), value);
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

int clc_add_launch_functions(void) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *module = PyImport_ImportModule("clcommons._native");
    int added = module && !PyModule_AddFunctions(module, functions);
    Py_XDECREF(module);
    PyErr_Clear();
    PyGILState_Release(gil);
    return added;
}
