/* Included before CFFI's wrappers, which give up the GIL around every call.
 *
 * For a call that returns at once that is a loss: the caller holds its context's lock, so each thread
 * that gets the GIL only blocks on that, and threads end up ten times slower than one alone.
 */
#include <string.h>

#define IS_CALL(prefix) (!strncmp(__func__, "_cffi_f_" prefix, sizeof("_cffi_f_" prefix) - 1))
#define RETURNS_AT_ONCE                                                                     \
    (IS_CALL("clc_save") || IS_CALL("clc_restore") || IS_CALL("clFlush") ||                 \
     IS_CALL("clReleaseEvent") || IS_CALL("clRetain") || IS_CALL("clGetEvent") ||           \
     IS_CALL("clEnqueueFill") || IS_CALL("clEnqueueCopy") || IS_CALL("clEnqueueMarker"))

#undef Py_BEGIN_ALLOW_THREADS
#undef Py_END_ALLOW_THREADS
#define Py_BEGIN_ALLOW_THREADS { PyThreadState *saved = RETURNS_AT_ONCE ? NULL : PyEval_SaveThread();
#define Py_END_ALLOW_THREADS if (saved) PyEval_RestoreThread(saved); }
