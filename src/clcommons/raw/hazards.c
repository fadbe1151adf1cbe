/* Recording a command's uses of memory, and finding the earlier ones that it must follow.
 * execution/hazards.py describes the records. */
#include <CL/clcommons_core.h>

#define INTEGER PyLong_AsLongLong

static int must_follow(const struct command *c, const struct access *a, PyObject *other,
                       PyObject *use) {
    int is_plain = (c->mode & CLC_PLAIN) == CLC_PLAIN;
    if (other == c->queue && (is_plain || FIELD(other, QueueState, in_order) == Py_True)) return 0;
    long long position = is_plain ? NUMBER(use, Use, position) : NUMBER(use, Use, inherited);
    if (position <= NUMBER(other, QueueState, completed)) return 0;
    if (INTEGER(a->stop) <= NUMBER(use, Use, start) || NUMBER(use, Use, stop) <= INTEGER(a->start))
        return 0;
    PyObject *followed = LOOK_UP(FIELD(other, QueueState, followers), c->queue);
    return !followed || INTEGER(followed) < position;
}

/* Adds each queue that the command must follow to a set. Without a set, tells if there is one. */
int clc_find_leaders(const struct command *c, PyObject *leaders) {
    for (const struct access *a = c->accesses; a < c->accesses + c->count; a++) {
        PyObject *hazards = FIELD(a->storage, Storage, hazards), *other, *use;
        PyObject *uses[] = {FIELD(hazards, HazardTracker, writes), FIELD(hazards, HazardTracker, reads)};
        for (int i = 0; i <= a->writes; i++)
            for (Py_ssize_t at = 0; PyDict_Next(uses[i], &at, &other, &use);)
                if (must_follow(c, a, other, use) && (!leaders || PySet_Add(leaders, other))) return 1;
    }
    return 0;
}

static PyObject *new_use(PyObject *hazards, PyObject *uses, PyObject *queue) {
    Py_ssize_t size = PyDict_Size(uses); /* pruning at each doubling keeps the mean cost constant */
    if (size >= 8 && !(size & (size - 1)) && has_raised(CALL_METHOD(hazards, prune))) return NULL;
    PyObject *use = clc_clone(python.unused);
    int failed = !use || PyDict_SetItem(uses, queue, use);
    Py_XDECREF(use);
    return failed ? NULL : use;
}

/* Gives the command the next position in its queue. */
int clc_record(const struct command *c) {
    long long last = NUMBER(c->queue, QueueState, submitted);
    long long completed = NUMBER(c->queue, QueueState, completed);
    PyObject *busy = FIELD(FIELD(c->queue, ContextResource, context), ContextState, busy_queues);
    if (last == completed && PySet_Add(busy, c->queue)) return 1;
    PyObject *position = PyLong_FromLongLong(last + 1);
    if (!position) return 1;
    replace(&FIELD(c->queue, QueueState, submitted), position);
    for (const struct access *a = c->accesses; a < c->accesses + c->count; a++) {
        PyObject *hazards = FIELD(a->storage, Storage, hazards);
        PyObject *uses =
            a->writes ? FIELD(hazards, HazardTracker, writes) : FIELD(hazards, HazardTracker, reads);
        PyObject *use = LOOK_UP(uses, c->queue);
        if (!use && !(use = new_use(hazards, uses, c->queue))) return 1;
        if (FIELD(use, Use, start) != a->start || FIELD(use, Use, stop) != a->stop) {
            int ended = NUMBER(use, Use, position) <= completed;
            if (ended || INTEGER(a->start) < NUMBER(use, Use, start)) STORE(use, Use, start, a->start);
            if (ended || INTEGER(a->stop) > NUMBER(use, Use, stop)) STORE(use, Use, stop, a->stop);
        }
        STORE(use, Use, position, position);
    }
    return 0;
}
