/* Transfers of ordinary memory through pinned memory. */
#include <CL/clcommons.h>
#include <CL/clcommons_threads.h>
#include <string.h>

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

#if defined(__SSE2__) || defined(_M_X64)
#include <emmintrin.h>

/* Stores past the caches. memcpy does that only for far more than one piece of a transfer. */
static void stream(char *target, const char *source, size_t size) {
    enum { LINE = 64, AHEAD = 8192 };
    size_t done = smaller((LINE - (uintptr_t)target % LINE) % LINE, size);
    memcpy(target, source, done);
    for (; done + AHEAD < size; done += LINE) {
        const __m128i *from = (const __m128i *)(source + done);
        __m128i *to = (__m128i *)(target + done);
        _mm_prefetch(source + done + AHEAD, _MM_HINT_T1);
        for (int i = 0; i < LINE / 16; i++) _mm_stream_si128(to + i, _mm_loadu_si128(from + i));
    }
    _mm_sfence();
    memcpy(target + done, source + done, size - done);
}
#else
#define stream memcpy
#endif

/* Ends a half's command, if it has one. The first error is the one that is kept. */
static cl_int settle(cl_event *event, cl_int status) {
    if (!*event) return status;
    cl_int waited = clWaitForEvents(1, event);
    if (waited) clWaitForEvents(1, event); /* the command must let go of the pinned memory */
    cl_int released = clReleaseEvent(*event);
    *event = NULL;
    return status ? status : waited ? waited : released;
}

/* Where the next piece starts. Threads take one piece at a time, so a slow one delays no others. */
static size_t take(size_t *next, size_t half) {
    static monitor turn = MONITOR_INIT;
    monitor_enter(&turn);
    size_t start = (*next += half) - half;
    monitor_leave(&turn);
    return start;
}

cl_int clc_stage(cl_command_queue queue, cl_mem memory, size_t offset, size_t size, char *host,
                 int to_device, size_t *next, char *pinned, size_t half, int most) {
    cl_event events[2] = {NULL, NULL};
    size_t starts[2] = {size, size};
    cl_int status = CL_SUCCESS;
    for (int side = 0; !status && (most > 0 || events[0] || events[1]); side ^= 1) {
        char *here = pinned + side * half;
        size_t start = starts[side];
        if ((status = settle(&events[side], status))) break;
        if (!to_device && start < size) stream(host + start, here, smaller(half, size - start));
        if ((start = starts[side] = most-- > 0 ? take(next, half) : size) >= size) {
            most = 0;
            continue;
        }
        size_t at = offset + start, length = smaller(half, size - start);
        if (to_device) stream(here, host + start, length);
        status = to_device
                     ? clEnqueueWriteBuffer(queue, memory, 0, at, length, here, 0, NULL, &events[side])
                     : clEnqueueReadBuffer(queue, memory, 0, at, length, here, 0, NULL, &events[side]);
        if (!status) status = clFlush(queue);
    }
    return settle(&events[1], settle(&events[0], status));
}
