/* The floor of a launch: the same calls from C, with no checks. They come as pointers, so that this
 * needs neither the headers nor a loader. */
#include <stddef.h>

typedef int set_argument(void *kernel, unsigned index, size_t size, const void *value);
typedef int enqueue(void *queue, void *kernel, unsigned dimensions, const size_t *offset,
                    const size_t *global, const size_t *local, unsigned waits, const void *list,
                    void *event);
typedef int finish(void *queue);

int launch_all(set_argument *set, enqueue *launch, finish *wait, void *queue, void *kernel,
               void **buffers, size_t size, int count) {
    int status = 0;
    for (int i = 0; i < count; i++) {
        float scalar = i;
        for (unsigned index = 0; index < 3; index++)
            status |= set(kernel, index, sizeof(void *), &buffers[3 * (i % 2) + index]);
        status |= set(kernel, 3, sizeof scalar, &scalar);
        status |= launch(queue, kernel, 1, NULL, &size, NULL, 0, NULL, NULL);
    }
    return status | wait(queue);
}
