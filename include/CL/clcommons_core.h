/* What the C that works on Python's objects shares.
 *
 * It reads and writes their __slots__ at fixed offsets, since looking them up by name would be most
 * of the cost of a command. Each Python module gives its part to `core.register` when it is imported.
 */
#ifndef CLCOMMONS_CORE_H
#define CLCOMMONS_CORE_H

#include <Python.h>

#include <CL/clcommons.h>
#include <string.h>

#define OBJECTS(X)                                                                                 \
    X(Handle) X(Memory) X(Buffer) X(Queue) X(Event) X(Resource) X(ContextResource) X(ContextState) \
    X(QueueState) X(EventState) X(Storage) X(KernelState) X(Layout) X(HazardTracker) X(Use)        \
    X(Scope) X(Plan) X(Rule) X(Local) X(Lock) X(Origin) X(live) X(trackers) X(postpone) X(warn)    \
    X(is_finalizing) X(error_for) X(in_use) X(unused) X(scope_stack) X(outermost_scope)            \
    X(choose_queue) X(submit_general) X(call_step) X(finish_verb) X(integers) X(launch_kind) \
    X(KernelArgument)
#define FIELDS(X)                                                                                  \
    X(Handle, _owner) X(Handle, _released) X(Handle, _resource) X(Memory, _layout) X(Scope, queue) \
    X(Resource, exported) X(Resource, holds) X(Resource, kept) X(Resource, lock)                   \
    X(Resource, owners) X(Resource, parent) X(Resource, release_hook)                              \
    X(ContextResource, address) X(ContextResource, checked) X(ContextResource, context)            \
    X(ContextState, busy_queues) X(ContextState, spin_seconds)                                     \
    X(QueueState, blank_event) X(QueueState, completed) X(QueueState, device) X(QueueState, fence) \
    X(QueueState, followers) X(QueueState, in_order) X(QueueState, is_direct)                      \
    X(QueueState, submitted) X(QueueState, unfenced)                                               \
    X(EventState, ends_queue) X(EventState, first) X(EventState, kind) X(EventState, outcome)      \
    X(EventState, queue) X(Storage, hazards) X(Storage, layout) X(Storage, ordinary_argument)      \
    X(Layout, element) X(Layout, offset) X(Layout, stop) X(KernelState, checked_plans)             \
    X(HazardTracker, may_read) X(HazardTracker, may_write) X(HazardTracker, reads)                 \
    X(HazardTracker, writes) X(Use, inherited) X(Use, position) X(Use, start) X(Use, stop)         \
    X(Plan, default_local) X(Plan, kernel) X(Plan, local_budget) X(Plan, local_for_global)         \
    X(Plan, local_sizes) X(Plan, rules) X(Local, item) X(Local, nbytes) X(Rule, dtypes)            \
    X(Rule, form) X(Rule, last) X(Rule, numbers) X(Rule, parameter_type) X(Rule, writes)           \
    X(Storage, host_address) X(KernelArgument, _stand_in)
#define NAMES(X) X(dtype) X(local_size) X(offset) X(queue) X(wait_for) X(prune) X(retire) \
    X(retain_reference) X(release_reference)

#define DECLARE_OBJECT(name) PyObject *name;
#define DECLARE_NAME(name) PyObject *name##_name;
#define DECLARE_OFFSET(class, name) Py_ssize_t class##_##name;
extern struct python { FIELDS(DECLARE_OFFSET) OBJECTS(DECLARE_OBJECT) NAMES(DECLARE_NAME) } python;

/* A field is borrowed, and NULL if it was never set. */
#define FIELD(object, class, name) (*(PyObject **)((char *)(object) + python.class##_##name))
#define NUMBER(object, class, name) PyLong_AsLongLong(FIELD(object, class, name))
#define ADDRESS(object) PyLong_AsVoidPtr(FIELD(object, ContextResource, address))
#define STORE(object, class, name, value) replace(&FIELD(object, class, name), Py_NewRef(value))
#define IS(object, class) Py_IS_TYPE(object, (PyTypeObject *)python.class)
#define IS_A(object, class) PyObject_TypeCheck(object, (PyTypeObject *)python.class)
#define CALL(function, ...) PyObject_CallFunctionObjArgs(function, __VA_ARGS__, NULL)
#define CALL_METHOD(object, name) PyObject_CallMethodObjArgs(object, python.name##_name, NULL)
#define LOOK_UP PyDict_GetItemWithError /* no key that it is given can raise */
#define FUNCTION(function) (PyCFunction)(void (*)(void)) function

static inline void replace(PyObject **field, PyObject *value) {
    PyObject *old = *field;
    *field = value;
    Py_XDECREF(old);
}

/* Discards the result of a call, and tells whether the call raised. */
static inline int has_raised(PyObject *result) {
    Py_XDECREF(result);
    return !result;
}

/* The resource behind `object`, or NULL unless that is a wrapper that has not been released. */
static inline PyObject *live_resource(PyObject *object) {
    if (!IS(object, Buffer) && !IS(object, Queue) && !IS_A(object, Handle)) return NULL;
    if (FIELD(object, Handle, _released) != Py_False) return NULL;
    PyObject *owner = FIELD(object, Handle, _owner);
    int is_live = owner == Py_None || FIELD(owner, Handle, _released) == Py_False;
    return is_live ? FIELD(object, Handle, _resource) : NULL;
}

struct access { PyObject *storage, *start, *stop; int writes; };
/* `waits` is a tuple of EventStates or NULL. A launch supplies `enqueue` in place of `what`. */
struct command {
    PyObject *queue, *kind, *what, *waits;
    long mode;
    struct access *accesses;
    Py_ssize_t count;
    cl_int (*enqueue)(void *launch, cl_command_queue, cl_uint, const cl_event *, cl_event *);
    void *launch;
};

/* core.c. Locking gives 1, or 0 if it was not to wait, or -1 after a signal's exception. */
int clc_lock(PyObject *resource, int wait);
void clc_unlock(PyObject *resource);
int clc_owns_lock(PyObject *resource);
PyObject *clc_clone(PyObject *object);

/* ownership.c and hazards.c, all under the lock. An int is true after an exception. */
void clc_hold(PyObject *resource);
int clc_drop(PyObject *resource);
int clc_adopt(PyObject *wrapper, PyObject *resource);
int clc_record(const struct command *c);
int clc_find_leaders(const struct command *c, PyObject *leaders);

/* submit.c */
PyObject *clc_choose_queue(PyObject *resource, PyObject *queue);
int clc_add_access(struct command *c, PyObject *memory, int writes);
PyObject *clc_try_to_issue(struct command *c, PyObject *wait_for);
PyObject *clc_deliver(PyObject *event, long mode);

/* arguments.c: sets what has changed, and is false if it does not recognise an argument. */
int clc_set_arguments(struct command *c, cl_kernel kernel, PyObject *plan, PyObject *const *values);
/* Sets one argument that Python has checked. */
cl_int clc_set_prepared(cl_kernel kernel, cl_uint index, PyObject *rule, PyObject *value);

extern PyMethodDef clc_ownership_methods[], clc_submit_functions[], clc_launch_functions[];

#endif
