/* Scans each tile, starting from its carry. No work-group ever waits for another.
 *
 * Level 0 calls store() with the totals around each element, and passes `below` on as its result.
 * Above that level, `below` has the totals of tiles, which are replaced by their carries.
 */

#define TILE (GROUP * ITEMS)

INLINE ACC fetch(PARAMETERS, global const ACC *below, bool is_upper, bool is_whole, long i, long n) {
    if (!is_whole && i >= n) return NEUTRAL;
    if (is_upper) return below[i];
    return element(ARGUMENTS, i);
}

INLINE void put(PARAMETERS, global ACC *below, global const ACC *carries, bool is_upper, long i,
                ACC before, ACC after) {
    if (is_upper) below[i] = before;
    else store(ARGUMENTS, below, carries, i, before, after);
}

#if GROUP == 1

INLINE void scan_tile(PARAMETERS, global ACC *below, global const ACC *carries, bool is_upper, long n) {
    const long tile = get_group_id(0);
    ACC sum = tile ? carries[tile] : NEUTRAL;
    for (long i = tile * TILE, stop = min(n, i + TILE); i < stop; i++) {
        const ACC after = combine(sum, fetch(ARGUMENTS, below, is_upper, true, i, n));
        put(ARGUMENTS, below, carries + tile, is_upper, i, sum, after);
        sum = after;
    }
}

KERNEL SCAN(PARAMETERS, global void *below, global const void *restrict carries, long n, int level) {
    if (level) scan_tile(ARGUMENTS, below, carries, true, n);
    else scan_tile(ARGUMENTS, below, carries, false, n);
}

/* The total of each tile, in the order of its elements. */
KERNEL TOTAL(PARAMETERS, global const void *below, global void *totals, long n, int level) {
    ACC sum = NEUTRAL;
    for (long i = get_group_id(0) * (long)TILE, stop = min(n, i + TILE); i < stop; i++)
        sum = combine(sum, fetch(ARGUMENTS, below, level, true, i, n));
    ((global ACC *)totals)[get_group_id(0)] = sum;
}

#else

KERNEL TOTAL(PARAMETERS, global const void *below, global void *totals, long n, int level) {
    local ACC room[SCAN_ROOM];
    const long start = get_global_id(0) * (long)ITEMS;
    ACC sum = NEUTRAL, all;
    for (int k = 0; k < ITEMS; k++) sum = combine(sum, fetch(ARGUMENTS, below, level, false, start + k, n));
    group_scan(sum, room, &all);
    if (get_local_id(0) == 0) ((global ACC *)totals)[get_group_id(0)] = all;
}

KERNEL SCAN(PARAMETERS, global void *below, global const void *restrict carries, long n, int level) {
    local ACC sums[TILE + 1], room[SCAN_ROOM];
    /* Last to first: the end of the input is what the reduction has left in the cache. */
    const long tile = get_num_groups(0) - 1 - get_group_id(0), start = tile * TILE;
    const int id = get_local_id(0);
    const bool is_whole = !level && start + TILE <= n;
    global const ACC *own_carry = (global const ACC *)carries + tile;
    const ACC carry = tile ? *own_carry : NEUTRAL;
    ACC own[ITEMS], total;
    if (is_whole) {
#pragma unroll
        for (int k = 0; k < ITEMS; k++) own[k] = element(ARGUMENTS, start + id + k * GROUP);
    } else {
#pragma unroll
        for (int k = 0; k < ITEMS; k++)
            own[k] = fetch(ARGUMENTS, below, level, false, start + id + k * GROUP, n);
    }
#pragma unroll
    for (int k = 0; k < ITEMS; k++) sums[1 + id + k * GROUP] = own[k];
    barrier(CLK_LOCAL_MEM_FENCE);

    /* Each work-item takes consecutive elements. ITEMS is odd, so they lie in different banks. */
    ACC sum = NEUTRAL;
#pragma unroll
    for (int k = 0; k < ITEMS; k++) own[k] = sum = combine(sum, sums[1 + id * ITEMS + k]);
    const ACC before = combine(carry, group_scan(sum, room, &total));
#pragma unroll
    for (int k = 0; k < ITEMS; k++) sums[1 + id * ITEMS + k] = combine(before, own[k]);
    if (id == 0) sums[0] = carry;
    barrier(CLK_LOCAL_MEM_FENCE);

#pragma unroll
    for (int k = 0; k < ITEMS; k++) {
        const int j = id + k * GROUP;
        if (is_whole) store(ARGUMENTS, below, own_carry, start + j, sums[j], sums[j + 1]);
        else if (start + j < n) put(ARGUMENTS, below, own_carry, level, start + j, sums[j], sums[j + 1]);
    }
}

#endif
