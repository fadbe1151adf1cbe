/* The one way to the driver. execution/submit.py describes it, and has the general case. */
#include <CL/clcommons_core.h>

#define WANTS_EVENT (CLC_EVENT | CLC_HELD | CLC_WAITS | CLC_KEEPS)
enum { MAX_UNFENCED = 64 };

/* The state of the queue that a command on `resource` goes to. Python has the rarer answers. */
PyObject *clc_choose_queue(PyObject *resource, PyObject *queue) {
    if (IS(queue, QueueState)) return Py_NewRef(queue);
    PyObject *scopes = NULL, *scope = NULL;
    if (queue == Py_None) {
        if (!(scopes = PyObject_CallNoArgs(python.scope_stack))) return NULL;
        Py_ssize_t depth = PyTuple_Size(scopes);
        scope = PySequence_GetItem(depth ? scopes : python.outermost_scope, depth ? depth - 1 : 0);
    }
    PyObject *state = live_resource(scope ? FIELD(scope, Scope, queue) : queue);
    PyObject *context = FIELD(resource, ContextResource, context);
    int is_usual = state && IS(state, QueueState) && FIELD(state, ContextResource, context) == context;
    state = is_usual ? Py_NewRef(state) : CALL(python.choose_queue, context, queue);
    Py_XDECREF(scope), Py_XDECREF(scopes);
    return state;
}

/* False unless `memory` is live, of the queue's context, and free of what only Python handles. */
int clc_add_access(struct command *c, PyObject *memory, int writes) {
    PyObject *storage = IS(memory, Buffer) || IS_A(memory, Memory) ? live_resource(memory) : NULL;
    if (!storage || FIELD(storage, Resource, lock) != FIELD(c->queue, Resource, lock)) return 0;
    PyObject *hazards = FIELD(storage, Storage, hazards), *layout = FIELD(memory, Memory, _layout);
    PyObject *allowed =
        writes ? FIELD(hazards, HazardTracker, may_write) : FIELD(hazards, HazardTracker, may_read);
    c->accesses[c->count++] =
        (struct access){storage, FIELD(layout, Layout, offset), FIELD(layout, Layout, stop), writes};
    return allowed == Py_True || allowed == c->queue;
}

static int raise_for(cl_int status, const char *call) {
    PyObject *error = status ? PyObject_CallFunction(python.error_for, "is", status, call) : NULL;
    if (error) PyErr_SetRaisedException(error);
    return status != CL_SUCCESS;
}
#define FAILS(call, ...) raise_for(call(__VA_ARGS__), #call)

/* Makes the driver's call. It is true after an exception. */
static int enqueue(const struct command *c, cl_uint n, const cl_event *waits, cl_event *made) {
    cl_command_queue queue = ADDRESS(c->queue);
    long kind = PyLong_AsLong(c->kind);
    if (c->enqueue) return raise_for(c->enqueue(c->launch, queue, n, waits, made), "the launch");
    if (c->what == Py_None)
        return c->mode & CLC_FENCES ? FAILS(clEnqueueBarrierWithWaitList, queue, n, waits, made)
                                    : FAILS(clEnqueueMarkerWithWaitList, queue, n, waits, made);
    if (PyTuple_CheckExact(c->what))
        return has_raised(PyObject_CallFunction(python.call_step, "OOINN", c->what, c->queue, n,
                                                PyLong_FromVoidPtr((void *)waits),
                                                PyLong_FromVoidPtr(made)));
    const struct access *a = c->accesses;
    cl_mem memory = ADDRESS(a->storage);
    size_t start = PyLong_AsSize_t(a->start), size = PyLong_AsSize_t(a->stop) - start;
    if (kind == CL_COMMAND_FILL_BUFFER)
        return FAILS(clEnqueueFillBuffer, queue, memory, PyBytes_AsString(c->what),
                     PyBytes_Size(c->what), start, size, n, waits, made);
    if (kind == CL_COMMAND_COPY_BUFFER)
        return FAILS(clEnqueueCopyBuffer, queue, ADDRESS(a[1].storage), memory,
                     PyLong_AsSize_t(a[1].start), start, size, n, waits, made);
    Py_buffer host;
    if (PyObject_GetBuffer(c->what, &host, PyBUF_SIMPLE)) return 1;
    PyThreadState *saved = size > CLC_SMALL_TRANSFER ? PyEval_SaveThread() : NULL;
    cl_bool blocks = (c->mode & CLC_BLOCKS) != 0;
    cl_int status =
        a->writes ? clEnqueueWriteBuffer(queue, memory, blocks, start, size, host.buf, n, waits, made)
                  : clEnqueueReadBuffer(queue, memory, blocks, start, size, host.buf, n, waits, made);
    if (saved) PyEval_RestoreThread(saved);
    PyBuffer_Release(&host);
    return raise_for(status, a->writes ? "clEnqueueWriteBuffer" : "clEnqueueReadBuffer");
}

/* An out-of-order queue keeps order by wait lists, since a barrier without one costs PoCL time in
 * the square of the pending commands. It owns two lists of events: the last command that all later
 * ones follow, and the commands since. Once that second list is full, it may lack some of them. */
static cl_uint list_events(PyObject *list, cl_event *events, cl_uint n) {
    for (Py_ssize_t i = 0; i < PyList_Size(list); i++)
        events[n++] = PyLong_AsVoidPtr(PyList_GetItem(list, i));
    return n;
}

static void release_events(PyObject *list) {
    cl_event events[MAX_UNFENCED];
    for (cl_uint n = list_events(list, events, 0); n--;) clReleaseEvent(events[n]);
    PyList_SetSlice(list, 0, MAX_UNFENCED, NULL);
}

/* Takes over a reference to `event`. Where it cannot, a barrier keeps the order instead. */
static void keep_order(PyObject *queue, long mode, cl_event event) {
    PyObject *fence = FIELD(queue, QueueState, fence), *unfenced = FIELD(queue, QueueState, unfenced);
    if (!event) return (void)clEnqueueBarrierWithWaitList(ADDRESS(queue), 0, NULL, NULL);
    if (mode & CLC_FOLLOWS) release_events(unfenced);
    if (mode & CLC_FENCES) release_events(fence);
    PyObject *list = mode & CLC_FENCES ? fence : unfenced;
    if (PyList_Size(list) == MAX_UNFENCED) return (void)clReleaseEvent(event);
    PyObject *address = PyLong_FromVoidPtr(event);
    if (address) PyList_Append(list, address);
    Py_XDECREF(address);
}

/* Fills `events` with what the command must wait for. It is true after an exception. */
static int make_wait_list(const struct command *c, cl_event *events, cl_uint *n) {
    PyObject *queue = c->queue, *unfenced = FIELD(queue, QueueState, unfenced);
    int in_order = FIELD(queue, QueueState, in_order) == Py_True;
    for (Py_ssize_t i = 0; c->waits && i < PyTuple_Size(c->waits); i++) {
        PyObject *wait = PyTuple_GetItem(c->waits, i), *other = FIELD(wait, EventState, queue);
        if (FIELD(wait, EventState, outcome) != Py_None || (other == queue && in_order)) continue;
        if (other != queue && other != Py_None && FAILS(clFlush, ADDRESS(other))) return 1;
        events[(*n)++] = ADDRESS(wait);
    }
    if (in_order) return 0;
    *n = list_events(FIELD(queue, QueueState, fence), events, *n);
    if (!(c->mode & CLC_FOLLOWS)) return 0;
    *n = list_events(unfenced, events, *n);
    /* These lists lack some commands if the second is full, or someone else has the queue's handle. */
    return (FIELD(queue, Resource, exported) == Py_True || PyList_Size(unfenced) == MAX_UNFENCED) &&
           FAILS(clEnqueueBarrierWithWaitList, ADDRESS(queue), 0, NULL, NULL);
}

/* Hands a command to the driver. Gives its event's state with one hold, or None.
 *
 * The bookkeeping comes first, because Ctrl-C can end a step of Python's that was enqueued. */
static PyObject *issue(const struct command *c) {
    cl_event few[2 * MAX_UNFENCED], *events = few, made = NULL;
    Py_ssize_t most = (c->waits ? PyTuple_Size(c->waits) : 0) + MAX_UNFENCED + 1;
    if (most > 2 * MAX_UNFENCED && !(events = PyMem_Calloc(most, sizeof made))) return PyErr_NoMemory();
    int in_order = FIELD(c->queue, QueueState, in_order) == Py_True, wanted = c->mode & WANTS_EVENT;
    PyObject *event = wanted ? clc_clone(FIELD(c->queue, QueueState, blank_event)) : Py_NewRef(Py_None);
    cl_uint n = 0;
    int failed = !event || make_wait_list(c, events, &n) || clc_record(c) ||
                 (c->mode & CLC_KEEPS && PyDict_SetItem(python.in_use, event, c->what)) ||
                 enqueue(c, n, n ? events : NULL, wanted || !in_order ? &made : NULL);
    if (events != few) PyMem_Free(events);
    if (!in_order && (!failed || !PyErr_ExceptionMatches(PyExc_Exception)))
        keep_order(c->queue, c->mode, failed || (wanted && clRetainEvent(made)) ? NULL : made);
    if (failed && event && PyErr_ExceptionMatches(PyExc_Exception) && PyDict_GetItem(python.in_use, event))
        PyDict_DelItem(python.in_use, event);
    if (failed) Py_CLEAR(event);
    if (failed || !wanted) return event;
    /* Oclgrind runs its commands in a flush, so that needs the lock. A longer wait flushes again,
     * and reports a failure. */
    if (c->mode & CLC_WAITS) clFlush(ADDRESS(c->queue));
    replace(&FIELD(event, ContextResource, address), PyLong_FromVoidPtr(made));
    STORE(event, EventState, kind, c->kind);
    if (in_order || c->mode & CLC_FOLLOWS)
        STORE(event, EventState, ends_queue, FIELD(c->queue, QueueState, submitted));
    clc_hold(event);
    return event;
}

/* The states of `wait_for`, or NULL unless each is a live Event that the driver may be shown. */
static PyObject *states_of(PyObject *wait_for, PyObject *queue) {
    int is_many = PyTuple_CheckExact(wait_for) || PyList_CheckExact(wait_for);
    Py_ssize_t count = is_many ? PySequence_Size(wait_for) : 1;
    PyObject *states = PyTuple_New(count);
    for (Py_ssize_t i = 0; states && i < count; i++) {
        PyObject *event = is_many ? PySequence_GetItem(wait_for, i) : Py_NewRef(wait_for);
        PyObject *state = event && IS_A(event, Event) ? live_resource(event) : NULL;
        int is_usual = state && FIELD(state, Resource, lock) == FIELD(queue, Resource, lock) &&
                       FIELD(state, Resource, exported) == Py_False;
        PyObject *outcome = is_usual ? FIELD(state, EventState, outcome) : NULL;
        if (outcome && (outcome == Py_None ? ADDRESS(state) != NULL : !PyLong_AsLong(outcome)))
            PyTuple_SetItem(states, i, Py_NewRef(state));
        else Py_CLEAR(states);
        Py_XDECREF(event);
    }
    return states;
}

/* Does a transfer or a fill on the host. The host's bytes are repeated, if they are a pattern. */
static PyObject *copy_in_place(const struct access *a, PyObject *array) {
    Py_buffer host;
    if (PyObject_GetBuffer(array, &host, PyBUF_SIMPLE)) return NULL;
    size_t start = PyLong_AsSize_t(a->start), size = PyLong_AsSize_t(a->stop) - start;
    char *there = (char *)PyLong_AsVoidPtr(FIELD(a->storage, Storage, host_address)) + start;
    memcpy(a->writes ? there : host.buf, a->writes ? host.buf : there, host.len);
    for (size_t done = host.len; done < size; done *= 2)
        memcpy(there + done, there, done < size - done ? done : size - done);
    PyBuffer_Release(&host);
    Py_RETURN_NONE;
}

/* Under the lock. Gives what `issue` does, or NotImplemented to leave the command to Python, which
 * also tries a refused one again and explains it. */
PyObject *clc_try_to_issue(struct command *c, PyObject *wait_for) {
    int has_waits = wait_for != Py_None && !(PyTuple_CheckExact(wait_for) && !PyTuple_Size(wait_for));
    if (FIELD(c->queue, QueueState, is_direct) != Py_True || clc_find_leaders(c, NULL))
        Py_RETURN_NOTIMPLEMENTED;
    int is_ours = FIELD(c->queue, Resource, exported) == Py_False;
    if (c->mode & (CLC_WAITS | CLC_IN_PLACE) && !has_waits && is_ours &&
        NUMBER(c->queue, QueueState, submitted) == NUMBER(c->queue, QueueState, completed)) {
        if (c->what == Py_None) Py_RETURN_NONE;
        if (c->mode & CLC_IN_PLACE) return copy_in_place(c->accesses, c->what);
    }
    if (c->mode & CLC_IF_IDLE) Py_RETURN_NOTIMPLEMENTED;
    PyObject *event = !has_waits || (c->waits = states_of(wait_for, c->queue)) ? issue(c) : NULL;
    Py_CLEAR(c->waits);
    if (event || (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))) return event;
    PyErr_Clear();
    Py_RETURN_NOTIMPLEMENTED;
}

/* Notes how an event has ended, and with that how far its queue has come. */
static PyObject *conclude(PyObject *module, PyObject *const *given, Py_ssize_t count) {
    PyObject *event = given[0], *queue = FIELD(event, EventState, queue);
    STORE(event, EventState, outcome, given[1]);
    if (queue != Py_None && NUMBER(event, EventState, ends_queue) > NUMBER(queue, QueueState, completed))
        STORE(queue, QueueState, completed, FIELD(event, EventState, ends_queue));
    if (PyDict_Contains(python.in_use, event)) PyDict_DelItem(python.in_use, event);
    Py_RETURN_NONE;
}

/* Whether an event completes within its context's time for spinning. */
static int completes_soon(PyObject *event) {
    if (!IS(event, EventState)) return 0;
    PyObject *context = FIELD(event, ContextResource, context);
    double seconds = PyFloat_AsDouble(FIELD(context, ContextState, spin_seconds));
    void *address = ADDRESS(event);
    PyThreadState *saved = PyEval_SaveThread();
    int has_completed = !clc_spin((uintptr_t)address, seconds);
    PyEval_RestoreThread(saved);
    return has_completed;
}

/* Turns what `issue` gave into what `mode` asks for. Call it without the lock. */
PyObject *clc_deliver(PyObject *event, long mode) {
    if (!event || event == Py_None || mode & CLC_HELD) return event;
    PyObject *result = NULL;
    if (mode & CLC_WAITS && !completes_soon(event)) {
        result = CALL(python.finish_verb, event);
    } else if (clc_lock(event, 1) > 0) {
        PyObject *ending[] = {event, PyLong_FromLong(CL_COMPLETE)};
        if (mode & CLC_WAITS) result = conclude(NULL, ending, 2);
        else if (!(mode & CLC_EVENT)) result = Py_NewRef(Py_None);
        else result = PyType_GenericAlloc((PyTypeObject *)python.Event, 0);
        if (result && ((mode & CLC_EVENT && clc_adopt(result, event)) || clc_drop(event)))
            Py_CLEAR(result);
        clc_unlock(event);
    }
    Py_DECREF(event);
    return result;
}

static PyObject *submit(PyObject *module, PyObject *const *given, Py_ssize_t count) {
    enum { KIND, WHAT, WRITES, READS, QUEUE, WAIT_FOR, MODE, MOST_OPERANDS = 2 };
    Py_ssize_t writes = PyTuple_Size(given[WRITES]), all = writes + PyTuple_Size(given[READS]);
    PyObject *first = all ? PyTuple_GetItem(given[writes ? WRITES : READS], 0) : NULL;
    struct access accesses[MOST_OPERANDS];
    struct command c = {NULL, given[KIND], given[WHAT], NULL, PyLong_AsLong(given[MODE]), accesses};
    c.queue = clc_choose_queue(first ? FIELD(first, Handle, _resource) : NULL, given[QUEUE]);
    if (!c.queue || clc_lock(c.queue, 1) < 0) return Py_XDECREF(c.queue), NULL;
    if (PyList_CheckExact(c.what) && PyList_Size(c.what) == 1) c.what = PyList_GetItem(c.what, 0);
    int is_usual = all <= MOST_OPERANDS && !PyList_CheckExact(c.what) && !(c.mode & CLC_INHERITED);
    for (Py_ssize_t i = 0; is_usual && i < all; i++) {
        PyObject *memory = PyTuple_GetItem(given[i < writes ? WRITES : READS], i < writes ? i : i - writes);
        is_usual = clc_add_access(&c, memory, i < writes);
    }
    PyObject *event = is_usual ? clc_try_to_issue(&c, given[WAIT_FOR]) : Py_NotImplemented;
    clc_unlock(c.queue);
    if (event == Py_NotImplemented && !(c.mode & CLC_IF_IDLE))
        event = CALL(python.submit_general, c.kind, given[WHAT], given[WRITES], given[READS],
                     c.queue, given[WAIT_FOR], given[MODE]);
    Py_DECREF(c.queue);
    return event == Py_NotImplemented ? event : clc_deliver(event, c.mode);
}

/* `issue` for a command that Python has checked, or with a set in the kind's place `find_leaders`. */
static PyObject *run_checked(PyObject *module, PyObject *const *given, Py_ssize_t count) {
    enum { QUEUE, ACCESSES, MODE, KIND, WHAT, WAITS };
    struct command c = {given[QUEUE], given[KIND], .mode = PyLong_AsLong(given[MODE])};
    if (!(c.accesses = PyMem_Calloc(PyTuple_Size(given[ACCESSES]), sizeof *c.accesses)))
        return PyErr_NoMemory();
    for (; c.count < PyTuple_Size(given[ACCESSES]); c.count++) {
        PyObject *a = PyTuple_GetItem(given[ACCESSES], c.count);
        c.accesses[c.count] = (struct access){PyTuple_GetItem(a, 0), PyTuple_GetItem(a, 1),
                                              PyTuple_GetItem(a, 2), PyTuple_GetItem(a, 3) == Py_True};
    }
    if (count > WAITS) c.what = given[WHAT], c.waits = given[WAITS];
    PyObject *result = c.what ? issue(&c) : clc_find_leaders(&c, c.kind) ? NULL : Py_NewRef(c.kind);
    PyMem_Free(c.accesses);
    return result;
}

PyMethodDef clc_submit_functions[] = {
    {"submit", FUNCTION(submit), METH_FASTCALL}, {"issue", FUNCTION(run_checked), METH_FASTCALL},
    {"find_leaders", FUNCTION(run_checked), METH_FASTCALL},
    {"conclude", FUNCTION(conclude), METH_FASTCALL}, {0}};
