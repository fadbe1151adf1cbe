/* Transfers of ordinary memory through pinned memory. */
#include <CL/clcommons.h>
#include <string.h>

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

#if defined(__SSE2__) || defined(_M_X64)
#include <emmintrin.h>

/* Stores past the caches. memcpy does that only for far more than one piece of a transfer. */
static void stream(char *target, const char *source, size_t size) {
    enum { LINE = 64, AHEAD = 1024 };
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

cl_int clc_staged_write(cl_command_queue queue, cl_mem memory, size_t offset, size_t size,
                        char *host, char *pinned, size_t half) {
    cl_event events[2] = {NULL, NULL};
    cl_int status = CL_SUCCESS;
    for (size_t done = 0, side = 0; done < size && !status; done += half, side ^= 1) {
        size_t length = smaller(half, size - done);
        if ((status = settle(&events[side], status))) break;
        stream(pinned + side * half, host + done, length);
        status = clEnqueueWriteBuffer(queue, memory, CL_FALSE, offset + done, length,
                                      pinned + side * half, 0, NULL, &events[side]);
        if (!status) status = clFlush(queue);
    }
    return settle(&events[1], settle(&events[0], status));
}

cl_int clc_staged_read(cl_command_queue queue, cl_mem memory, size_t offset, size_t size,
                       char *host, char *pinned, size_t half) {
    cl_event events[2] = {NULL, NULL};
    cl_int status = CL_SUCCESS;
    for (size_t asked = 0, side = 0; asked < size + half && !status; asked += half, side ^= 1) {
        if (asked < size) {
            status = clEnqueueReadBuffer(queue, memory, CL_FALSE, offset + asked,
                                         smaller(half, size - asked), pinned + side * half, 0,
                                         NULL, &events[side]);
            if (!status) status = clFlush(queue);
        }
        if (asked && !(status = settle(&events[!side], status))) {
            size_t arrived = asked - half;
            stream(host + arrived, pinned + !side * half, smaller(half, size - arrived));
        }
    }
    return settle(&events[1], settle(&events[0], status));
}
