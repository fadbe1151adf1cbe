/* The few thread and clock calls that the C core needs, on POSIX and on Windows. */
#ifndef CLCOMMONS_THREADS_H
#define CLCOMMONS_THREADS_H

#ifdef _WIN32
#include <windows.h>

typedef struct {
    SRWLOCK lock;
    CONDITION_VARIABLE changed;
} monitor;
#define MONITOR_INIT {SRWLOCK_INIT, CONDITION_VARIABLE_INIT}

static inline void monitor_enter(monitor *m) { AcquireSRWLockExclusive(&m->lock); }
static inline void monitor_leave(monitor *m) { ReleaseSRWLockExclusive(&m->lock); }
static inline void monitor_wake(monitor *m) { WakeAllConditionVariable(&m->changed); }
static inline void monitor_wait(monitor *m, double seconds) {
    SleepConditionVariableSRW(&m->changed, &m->lock, (DWORD)(seconds * 1e3), 0);
}
static inline void yield_processor(void) { SwitchToThread(); }
static inline double monotonic_seconds(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (double)ticks.QuadPart / (double)rate.QuadPart;
}

#else
#include <pthread.h>
#include <sched.h>
#include <time.h>

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
} monitor;
#define MONITOR_INIT {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER}

static inline void monitor_enter(monitor *m) { pthread_mutex_lock(&m->lock); }
static inline void monitor_leave(monitor *m) { pthread_mutex_unlock(&m->lock); }
static inline void monitor_wake(monitor *m) { pthread_cond_broadcast(&m->changed); }
static inline void monitor_wait(monitor *m, double seconds) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    long long nanoseconds = until.tv_nsec + (long long)(seconds * 1e9);
    until.tv_sec += nanoseconds / 1000000000;
    until.tv_nsec = nanoseconds % 1000000000;
    pthread_cond_timedwait(&m->changed, &m->lock, &until);
}
static inline void yield_processor(void) { sched_yield(); }
static inline double monotonic_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}
#endif

#endif
