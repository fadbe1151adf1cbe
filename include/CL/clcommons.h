/* The C core of clcommons. build_ffi.py shows Python each constant and `extern` line here. */
#ifndef CLCOMMONS_H
#define CLCOMMONS_H

#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_0_APIS /* cl.h leaves out a command without this */
#include <CL/cl.h>

/* table.c: every core command, forwarded through a table that Python fills at first use. */

/* Statuses of calls that never reached a driver. */
enum { CLC_NO_DRIVER = -9001, CLC_NO_ENTRY_POINT = -9002, CLC_FORKED = -9003 };

struct clc_table {
#define COMMAND(kind, result, name, parameters, arguments) void *name;
#include "commands.inc"
#undef COMMAND
};
extern struct clc_table clc_table;
cl_int clc_load(void); /* raw/loader.py */

extern int clc_forked; /* in a child of a process that had loaded a driver */

/* core.c: adds the functions of raw/core.py to the extension module. */
extern int clc_add_core_functions(void);

/* The bits of a command's mode, which execution/modes.py explains. */
enum { CLC_FOLLOWS = 1, CLC_FENCES = 2, CLC_PLAIN = 3, CLC_EVENT = 4, CLC_HELD = 8, CLC_WAITS = 16,
       CLC_KEEPS = 32, CLC_BLOCKS = 64, CLC_INHERITED = 128, CLC_IN_PLACE = 256, CLC_IF_IDLE = 512 };
/* Up to this many bytes, a driver's time goes to the command itself rather than to the copy. */
enum { CLC_SMALL_TRANSFER = 32768 };

/* notify.c: drivers' callbacks never run Python. They leave a non-zero token to be collected. */
extern cl_int clc_notify_on_completion(uintptr_t event, uintptr_t token);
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
extern cl_int clc_spin(uintptr_t event, double seconds);
extern cl_int clc_sleep(uintptr_t event, int first_time, double seconds);

/* copy.c: moves up to `most` pieces of a transfer, from `*next` on, which its threads share. The link
 * moves one half of `pinned` while this thread copies the other. */
extern cl_int clc_stage(cl_command_queue queue, cl_mem memory, size_t offset, size_t size, char *host,
                        int to_device, size_t *next, char *pinned, size_t half, int most);

#endif
