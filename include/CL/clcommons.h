/* The C core of clcommons. build_ffi.py shows Python each constant and `extern` line here. */
#ifndef CLCOMMONS_H
#define CLCOMMONS_H

#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_0_APIS
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#define CL_USE_DEPRECATED_OPENCL_2_0_APIS
#define CL_USE_DEPRECATED_OPENCL_2_1_APIS
#define CL_USE_DEPRECATED_OPENCL_2_2_APIS
#include <CL/cl.h>

/* table.c: every core command, forwarded through a table that Python fills at first use. */

/* Statuses of calls that never reached a driver. */
#define CLC_NO_DRIVER -9001
#define CLC_NO_ENTRY_POINT -9002
#define CLC_FORKED -9003

struct clc_table {
#define COMMAND(kind, result, name, parameters, arguments) void *name;
#include "commands.inc"
#undef COMMAND
};
extern struct clc_table clc_table;
cl_int clc_load(void); /* raw/loader.py */

/* launch.c: adds its Python functions to the extension module. */
extern int clc_add_launch_functions(void);

/* notify.c: drivers' callbacks never run Python. They leave a non-zero token to be collected. */
extern cl_int clc_notify_on_completion(cl_event event, uintptr_t token);
extern cl_int clc_notify_on_destruction(cl_mem memory, uintptr_t token);
extern void clc_notify(uintptr_t token);
/* The oldest token, or 0 if none came in time. */
extern uintptr_t clc_next_token(double seconds);

/* Makes exit() skip the libraries' clean-up, in which drivers wait for a kernel or crash under it.
 * An exit status of 0 is replaced by `status`. */
extern void clc_exit_without_drivers(int status);

/* Python's signal.signal() also replaces the system's handler of SIGINT. These keep that one. */
extern void clc_save_sigint(void);
extern void clc_restore_sigint(void);

/* These return an execution status, or the error that kept them from learning it. */
extern cl_int clc_spin(cl_event event, double seconds);
extern cl_int clc_sleep(cl_event event, int first_time, double seconds);

/* copy.c: a transfer through a pinned block, in one piece, on a queue that is idle. */
extern cl_int clc_copy_through(cl_command_queue queue, cl_mem memory, size_t offset, size_t size,
                               char *host, char *pinned, int upward);
/* One thread's share of a large one: the link moves half of the block while the other is copied. */
extern cl_int clc_staged_write(cl_command_queue queue, cl_mem memory, size_t offset, size_t size,
                               char *host, char *pinned, size_t half);
extern cl_int clc_staged_read(cl_command_queue queue, cl_mem memory, size_t offset, size_t size,
                              char *host, char *pinned, size_t half);

#endif
