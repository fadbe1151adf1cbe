/* Hands drivers' callbacks to Python threads, and waits for events in slices that end on time. */
#include <CL/clcommons_core.h>
#include <CL/clcommons_threads.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

struct note {
    uintptr_t token;
    struct note *next;
};
static monitor mailbox = MONITOR_INIT;
static struct note *oldest, **end = &oldest;

static void post(struct note *note) {
    if (!note) return;
    monitor_enter(&mailbox);
    *end = note;
    end = &note->next;
    monitor_wake(&mailbox);
    monitor_leave(&mailbox);
}

/* Notes are allocated beforehand, because a callback has no way to report a failure. */
static struct note *new_note(uintptr_t token) {
    struct note *note = calloc(1, sizeof *note);
    if (note) note->token = token;
    return note;
}

static void CL_CALLBACK completed(cl_event event, cl_int status, void *note) { post(note); }
static void CL_CALLBACK destroyed(cl_mem memory, void *note) { post(note); }

cl_int clc_notify_on_completion(uintptr_t event, uintptr_t token) {
    struct note *note = new_note(token);
    if (!note) return CL_OUT_OF_HOST_MEMORY;
    cl_int status = clSetEventCallback((cl_event)event, CL_COMPLETE, completed, note);
    if (status) free(note);
    return status;
}

cl_int clc_notify_on_destruction(cl_mem memory, uintptr_t token) {
    struct note *note = new_note(token);
    if (!note) return CL_OUT_OF_HOST_MEMORY;
    cl_int status = clSetMemObjectDestructorCallback(memory, destroyed, note);
    if (status) free(note);
    return status;
}

void clc_notify(uintptr_t token) { post(new_note(token)); }

uintptr_t clc_next_token(double seconds) {
    monitor_enter(&mailbox);
    if (!oldest) monitor_wait(&mailbox, seconds);
    struct note *note = oldest;
    if (note && !(oldest = note->next)) end = &oldest;
    monitor_leave(&mailbox);
    uintptr_t token = note ? note->token : 0;
    free(note);
    return token;
}

static cl_int poll_event(cl_event event) {
    cl_int status;
    cl_int error =
        clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL);
    if (!error && status != CL_COMPLETE) return status;
    /* Seeing CL_COMPLETE does not synchronise memory; waiting does. After an error, waiting is
     * the only way to know that the command has let go of the host's memory. */
    cl_int waited = clWaitForEvents(1, &event);
    return error ? error : waited;
}

cl_int clc_spin(uintptr_t event, double seconds) {
    cl_int status = poll_event((cl_event)event);
    if (status <= 0 || seconds <= 0) return status;
    double deadline = monotonic_seconds() + seconds;
    do {
        yield_processor();
        status = poll_event((cl_event)event);
    } while (status > 0 && monotonic_seconds() < deadline);
    return status;
}

static monitor bell = MONITOR_INIT;
static unsigned long rings;

static void CL_CALLBACK ring(cl_event event, cl_int status, void *unused) {
    monitor_enter(&bell);
    rings++;
    monitor_wake(&bell);
    monitor_leave(&bell);
}

cl_int clc_sleep(uintptr_t event, int first_time, double seconds) {
    monitor_enter(&bell);
    unsigned long heard = rings;
    monitor_leave(&bell);
    /* Without the callback this still works, one time slice late. */
    if (first_time) clSetEventCallback((cl_event)event, CL_COMPLETE, ring, NULL);
    cl_int status = poll_event((cl_event)event);
    if (status <= 0) return status;
    monitor_enter(&bell);
    if (rings == heard) monitor_wait(&bell, seconds);
    int rang = rings != heard;
    monitor_leave(&bell);
    /* A driver may call back just before it publishes the status. */
    return clc_spin(event, rang ? 50e-6 : 0);
}

static int exit_status;
static void leave(void) { fflush(NULL), _Exit(exit_status); }
#ifdef __GLIBC__
static void leave_with(int status, void *unused) { exit_status = status ? status : exit_status, leave(); }
void clc_exit_without_drivers(int status) { exit_status = status, on_exit(leave_with, NULL); }
#else /* elsewhere a handler is not told the status, so only one of our own can be used */
void clc_exit_without_drivers(int status) { if ((exit_status = status)) Py_AtExit(leave); }
#endif

#ifdef _WIN32
static void (*saved_handler)(int);
void clc_save_sigint(void) { signal(SIGINT, saved_handler = signal(SIGINT, SIG_IGN)); }
void clc_restore_sigint(void) { signal(SIGINT, saved_handler); }
#else
static struct sigaction saved_action;
void clc_save_sigint(void) { sigaction(SIGINT, NULL, &saved_action); }
void clc_restore_sigint(void) { sigaction(SIGINT, &saved_action, NULL); }
#endif
