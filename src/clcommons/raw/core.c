/* Adds the core's Python functions to the extension, and defines a context's lock. */
#include <CL/clcommons_core.h>

struct python python;
int clc_forked;

struct lock {
    PyThread_type_lock mutex;
    volatile unsigned long owner;
    long depth;
};
#define STATE(self) ((struct lock *)PyObject_GetTypeData(self, (PyTypeObject *)python.Lock))

/* A thread takes the lock only while it has the GIL. With Python's own locks, a waiting thread takes
 * the lock and then waits for the GIL, and threads end up changing places at every command. */
static int acquire(struct lock *lock, int wait) {
    unsigned long self = PyThread_get_thread_ident();
    while (lock->owner != self && !PyThread_acquire_lock(lock->mutex, 0)) {
        if (!wait) return 0;
        PyThreadState *saved = PyEval_SaveThread();
        if (PyThread_acquire_lock_timed(lock->mutex, 25000, 0) == PY_LOCK_ACQUIRED)
            PyThread_release_lock(lock->mutex);
        PyEval_RestoreThread(saved);
        if (PyErr_CheckSignals()) return -1;
    }
    lock->owner = self;
    lock->depth++;
    return 1;
}

static void release(struct lock *lock) {
    if (--lock->depth) return;
    lock->owner = 0;
    PyThread_release_lock(lock->mutex);
}

static long depth(struct lock *lock) {
    return lock->owner == PyThread_get_thread_ident() ? lock->depth : 0;
}

int clc_lock(PyObject *r, int wait) { return acquire(STATE(FIELD(r, Resource, lock)), wait); }
void clc_unlock(PyObject *r) { release(STATE(FIELD(r, Resource, lock))); }
int clc_owns_lock(PyObject *r) { return depth(STATE(FIELD(r, Resource, lock))) > 0; }

static PyObject *lock_acquire(PyObject *self, PyObject *wait) {
    int taken = acquire(STATE(self), wait != Py_False);
    return taken < 0 ? NULL : PyBool_FromLong(taken);
}
static PyObject *lock_release(PyObject *self, PyObject *const *unused, Py_ssize_t count) {
    if (depth(STATE(self))) release(STATE(self));
    Py_RETURN_NONE;
}
static PyObject *lock_depth(PyObject *self, PyObject *unused) {
    return PyLong_FromLong(depth(STATE(self)));
}
/* A forked child calls this again, since the thread that held the old mutex may be gone. */
static int lock_init(PyObject *self, PyObject *arguments, PyObject *named) {
    *STATE(self) = (struct lock){PyThread_allocate_lock()};
    return STATE(self)->mutex ? 0 : (PyErr_NoMemory(), -1);
}
static void lock_dealloc(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    if (STATE(self)->mutex) PyThread_free_lock(STATE(self)->mutex);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF((PyObject *)type);
}

static PyMethodDef lock_methods[] = {
    {"acquire", lock_acquire, METH_O}, {"__enter__", lock_acquire, METH_NOARGS},
    {"release", FUNCTION(lock_release), METH_FASTCALL}, {"depth", lock_depth, METH_NOARGS},
    {"__exit__", FUNCTION(lock_release), METH_FASTCALL}, {0}};
static PyType_Slot lock_slots[] = {
    {Py_tp_init, lock_init}, {Py_tp_dealloc, lock_dealloc}, {Py_tp_methods, lock_methods}, {0}};
static PyType_Spec lock_spec = {"clcommons._native.Lock", -(int)sizeof(struct lock), 0,
                                Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, lock_slots};

/* A new object with the same values in its slots. Neither its class nor a base may have a dict. */
PyObject *clc_clone(PyObject *object) {
    PyObject *copy = PyType_GenericAlloc(Py_TYPE(object), 0);
    PyTypeObject *type = Py_TYPE(object);
    for (; copy && type != &PyBaseObject_Type; type = PyType_GetSlot(type, Py_tp_base))
        for (PyMemberDef *slot = PyType_GetSlot(type, Py_tp_members); slot && slot->name; slot++)
            *(PyObject **)((char *)copy + slot->offset) =
                Py_XNewRef(*(PyObject **)((char *)object + slot->offset));
    return copy;
}

static int find_slot(PyObject *class, const char *name, Py_ssize_t *offset) {
    PyMemberDef *slot = PyType_GetSlot((PyTypeObject *)class, Py_tp_members);
    for (; slot && slot->name; slot++)
        if (!strcmp(slot->name, name)) return (*offset = slot->offset) > 0;
    return PyErr_Format(PyExc_TypeError, "%R has no slot %s", class, name) != NULL;
}

#define KEEP(name) if ((given = PyDict_GetItemString(named, #name))) python.name = Py_NewRef(given);
#define FIND(class, name) (!python.class || find_slot(python.class, #name, &python.class##_##name)) &&
#define INTERN(name) (python.name##_name = PyUnicode_InternFromString(#name)) &&

static PyObject *register_objects(PyObject *module, PyObject *none, PyObject *named) {
    PyObject *given;
    OBJECTS(KEEP)
    return FIELDS(FIND) 1 ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef functions[] = {
    {"register", FUNCTION(register_objects), METH_VARARGS | METH_KEYWORDS}, {0}};

/* These cannot be CFFI functions, because those cannot be given Python's objects. */
int clc_add_core_functions(void) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *module = PyImport_ImportModule("clcommons._native");
    int added = module && NAMES(INTERN)(python.Lock = PyType_FromSpec(&lock_spec)) &&
                !PyModule_AddObjectRef(module, "Lock", python.Lock) &&
                !PyModule_AddFunctions(module, functions) &&
                !PyModule_AddFunctions(module, clc_submit_functions) &&
                !PyModule_AddFunctions(module, clc_launch_functions);
    /* Unlike a function, a descriptor becomes a method of the Python class that it is put in. */
    for (PyMethodDef *method = clc_ownership_methods; added && method->ml_name; method++) {
        PyObject *descriptor = PyDescr_NewMethod(&PyBaseObject_Type, method);
        added = !PyModule_AddObject(module, method->ml_name, descriptor);
    }
    Py_XDECREF(module);
    PyErr_Clear();
    PyGILState_Release(gil);
    return added;
}
