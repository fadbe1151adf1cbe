/* Defines each core command, so that the compiler checks it against the Khronos prototype. */
#include <CL/clcommons.h>

struct clc_table clc_table;

static cl_int fill(void *volatile *slot) {
    cl_int status = clc_load();
    return status || *slot ? status : CLC_NO_ENTRY_POINT;
}

#define REFUSE_STATUS return status
#define REFUSE_NOTHING return
#define REFUSE_POINTER return NULL
#define REFUSE_OBJECT                       \
    if (errcode_ret) *errcode_ret = status; \
    return NULL
#define FORWARD_STATUS return
#define FORWARD_NOTHING
#define FORWARD_POINTER return
#define FORWARD_OBJECT return

#define COMMAND(kind, result, name, parameters, arguments)                         \
    result CL_API_CALL name parameters {                                           \
        cl_int status = clc_table.name ? CL_SUCCESS : fill(&clc_table.name);       \
        if (status) {                                                              \
            REFUSE_##kind;                                                         \
        }                                                                          \
        FORWARD_##kind((result(CL_API_CALL *) parameters)clc_table.name) arguments; \
    }
#include "commands.inc"
