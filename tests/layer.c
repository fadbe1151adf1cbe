/* A layer between the function table and a real driver. It counts references by handle, without
 * knowing of any wrapper, and can fail one call. build_layer.py writes wrapped.inc. */
#include <CL/clcommons.h>
#include <CL/clcommons_threads.h>
#include <stdlib.h>
#include <string.h>

struct entry {
    const void *handle;
    const char *maker;
    long count;
    struct entry *next;
};
enum { BUCKETS = 1 << 14 };
static struct entry *ledger[BUCKETS];
static monitor lock = MONITOR_INIT;

struct clc_table driver;
long over_releases, left_unset, calls, calls_to_failure;
cl_int failure_status;
const char *failed_call;

#define REAL(name) ((__typeof__(name) *)driver.name)

static int is_unset(const void *user_event) {
    cl_int status = CL_COMPLETE;
    REAL(clGetEventInfo)((cl_event)user_event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status,
                         &status, NULL);
    return status > CL_COMPLETE;
}

static void tally(const void *handle, long change, const char *maker) {
    if (!handle) return;
    monitor_enter(&lock);
    struct entry **link = &ledger[(uintptr_t)handle / 16 % BUCKETS];
    while (*link && (*link)->handle != handle) link = &(*link)->next;
    if (!*link) {
        *link = calloc(1, sizeof **link);
        (*link)->handle = handle;
        (*link)->maker = maker;
    }
    struct entry *entry = *link;
    if ((entry->count += change) <= 0) {
        over_releases -= entry->count;
        left_unset += !strcmp(entry->maker, "clCreateUserEvent") && is_unset(handle);
        *link = entry->next;
        free(entry);
    }
    monitor_leave(&lock);
}

static cl_int injected(const char *name) {
    monitor_enter(&lock);
    calls++;
    int is_due = calls_to_failure > 0 && !--calls_to_failure;
    if (is_due) failed_call = name;
    monitor_leave(&lock);
    return is_due ? failure_status : CL_SUCCESS;
}

/* Fills `makers` with the command that made each reference still held, and gives their number. */
long held(const char **makers, long room) {
    long total = 0;
    monitor_enter(&lock);
    for (int bucket = 0; bucket < BUCKETS; bucket++)
        for (struct entry *entry = ledger[bucket]; entry; entry = entry->next)
            for (long i = 0; i < entry->count && total < room; i++) makers[total++] = entry->maker;
    monitor_leave(&lock);
    return total;
}

#include "wrapped.inc"
