/* Runs apply(ARGUMENTS, i) for each i below n. A work-group takes GROUP * ITEMS elements. */

INLINE void apply_tile(PARAMETERS, long n) {
    const long start = get_group_id(0) * (long)(GROUP * ITEMS) + get_local_id(0);
#if GROUP == 1
    for (long i = start, stop = min(n, start + ITEMS); i < stop; i++) apply(ARGUMENTS, i);
#else
    /* Without a test between them, all of a work-item's loads can be under way at once. */
    if (start + (ITEMS - 1) * GROUP < n) {
#pragma unroll
        for (int k = 0; k < ITEMS; k++) apply(ARGUMENTS, start + k * GROUP);
    } else {
        for (long i = start; i < n; i += GROUP) apply(ARGUMENTS, i);
    }
#endif
}

KERNEL each(DECLARED, long clc_n) { apply_tile(NAMES, clc_n); }

/* For arguments that share no memory with what is written. */
KERNEL each_apart(RESTRICTED, long clc_n) { apply_tile(NAMES, clc_n); }
