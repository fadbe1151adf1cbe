/* What launch.c and arguments.c share: the fields of Python's objects that they read.
 *
 * Each is one of its class's __slots__, read at its offset, since looking them up by name would be
 * most of the cost of a launch. A field is borrowed, and NULL if it was never set.
 */
#ifndef CLCOMMONS_LAUNCH_H
#define CLCOMMONS_LAUNCH_H

#include <Python.h>

#include <CL/clcommons.h>
#include <string.h>

#define CLASSES(X) \
    X(Handle) X(Buffer) X(Queue) X(Resource) X(Lane) X(Scope) X(Ticket) X(Plan) X(Rule) X(Local)
#define FIELDS(X)                                                                     \
    X(Handle, _owner) X(Handle, _released) X(Handle, _resource) X(Handle, _tickets)   \
    X(Resource, lock) X(Lane, busy) X(Lane, direct) X(Lane, locking) X(Scope, queue)  \
    X(Ticket, lane) X(Ticket, stamp) X(Ticket, terms) X(Ticket, value)                \
    X(Plan, default_local) X(Plan, kernel) X(Plan, local_budget)                      \
    X(Plan, local_sizes) X(Plan, rules)                                               \
    X(Rule, dtypes) X(Rule, form) X(Rule, last) X(Rule, numbers) X(Rule, terms)       \
    X(Local, _layout) X(Local, nbytes)

#define DECLARE_CLASS(class) PyTypeObject *class;
#define DECLARE_OFFSET(class, name) Py_ssize_t class##name;
extern struct python {
    FIELDS(DECLARE_OFFSET)
    CLASSES(DECLARE_CLASS)
    PyTypeObject *Kernel;
    PyObject *dtype_name, *busy_name, *local_size_name, *offset_name, *queue_name;
} python;

#define FIELD(object, class, name) (*(PyObject **)((char *)(object) + python.class##name))

/* The resource behind `object`, or NULL unless that is a wrapper. */
static inline PyObject *resource_of(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object); /* the usual ones need no search of their bases */
    int is_wrapper = type == python.Buffer || type == python.Kernel || type == python.Queue ||
                     PyType_IsSubtype(type, python.Handle);
    return is_wrapper ? FIELD(object, Handle, _resource) : NULL;
}

/* The value of the ticket that admits `object` on `lane`, or NULL. Call it under the lane's lock. */
static inline PyObject *admitted(PyObject *object, PyObject *lane, PyObject *terms) {
    PyObject *resource = resource_of(object);
    /* Another context's objects change under another lock. */
    if (!resource || FIELD(resource, Resource, lock) != FIELD(lane, Resource, lock)) return NULL;
    PyObject *tickets = FIELD(object, Handle, _tickets);
    for (Py_ssize_t i = 0; tickets && i < Py_SIZE(tickets); i++) {
        PyObject *ticket = PyList_GetItem(tickets, i);
        if (FIELD(ticket, Ticket, lane) == lane && FIELD(ticket, Ticket, terms) == terms)
            return Py_SIZE(FIELD(ticket, Ticket, stamp)) ? FIELD(ticket, Ticket, value) : NULL;
    }
    return NULL;
}

/* Sets those of a plan's arguments that have changed, and is false if it does not recognise one. */
int clc_set_arguments(cl_kernel kernel, PyObject *plan, PyObject *lane, PyObject *const *values,
                      Py_ssize_t count);
/* Sets one argument that Python has checked. */
cl_int clc_set_prepared(cl_kernel kernel, cl_uint index, PyObject *rule, PyObject *value);

#endif
