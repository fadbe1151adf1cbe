/* Combines each tile of GROUP * ITEMS elements into one ACC.
 *
 * Elements are element(ARGUMENTS, i) at level 0, and above it the results of the level below. No
 * chain of combine(a, b) is longer than 16, which keeps a float sum as accurate as a pairwise one.
 */

#define TILE (GROUP * ITEMS)

INLINE ACC fetch(PARAMETERS, global const ACC *below, bool is_upper, bool is_whole, long i, long n) {
    if (!is_whole && i >= n) return NEUTRAL;
    if (is_upper) return below[i];
    return element(ARGUMENTS, i);
}

#if GROUP == 1
#define LANES 32
#define ROWS 16

INLINE ACC gather(PARAMETERS, global const ACC *below, bool is_upper, bool is_whole, long n) {
    const long start = get_group_id(0) * (long)TILE;
    ACC outer[LANES], inner[LANES];
    for (int lane = 0; lane < LANES; lane++) outer[lane] = NEUTRAL;
    for (long block = start; block < start + TILE && block < n; block += LANES * ROWS) {
        for (int lane = 0; lane < LANES; lane++) inner[lane] = NEUTRAL;
        for (long row = block; row < block + LANES * ROWS; row += LANES)
            for (int lane = 0; lane < LANES; lane++)
                inner[lane] =
                    combine(inner[lane], fetch(ARGUMENTS, below, is_upper, is_whole, row + lane, n));
        for (int lane = 0; lane < LANES; lane++) outer[lane] = combine(outer[lane], inner[lane]);
    }
    /* Intel's compiler crashes on this tree of max(a, b) when it is unrolled. */
#pragma nounroll
    for (int width = LANES / 2; width; width /= 2)
#pragma nounroll
        for (int lane = 0; lane < width; lane++) outer[lane] = combine(outer[lane], outer[lane + width]);
    return outer[0];
}

#else

INLINE ACC gather(PARAMETERS, global const ACC *below, bool is_upper, bool is_whole, long n) {
    const long start = get_group_id(0) * (long)TILE + get_local_id(0);
    ACC halves[2] = {NEUTRAL, NEUTRAL};
#pragma unroll
    for (int k = 0; k < ITEMS; k++)
        halves[k % 2] =
            combine(halves[k % 2], fetch(ARGUMENTS, below, is_upper, is_whole, start + k * GROUP, n));
    return combine(halves[0], halves[1]);
}

#endif

KERNEL reduce(DECLARED, global const void *clc_below, global void *clc_totals, long clc_n, int clc_level) {
    ACC clc_sum;
    if (clc_level) clc_sum = gather(NAMES, clc_below, true, false, clc_n);
    else if ((get_group_id(0) + 1) * (long)TILE <= clc_n) clc_sum = gather(NAMES, 0, false, true, clc_n);
    else clc_sum = gather(NAMES, 0, false, false, clc_n);
#if GROUP > 1
    local ACC clc_sums[GROUP];
    const int clc_id = get_local_id(0);
    for (int clc_width = GROUP / 2; clc_width; clc_width /= 2) {
        if (clc_id >= clc_width && clc_id < 2 * clc_width) clc_sums[clc_id] = clc_sum;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (clc_id < clc_width) clc_sum = combine(clc_sum, clc_sums[clc_id + clc_width]);
    }
#endif
    if (get_local_id(0) == 0) ((global ACC *)clc_totals)[get_group_id(0)] = clc_sum;
}
