/* One pass of a stable radix sort, over 8 bits. Each work-group has a `share` of consecutive keys.
 *
 * `sort_count` fills a table with each group's count of each digit. `sort_offsets` makes running
 * totals of each digit's counts, and puts its total after the table. `sort_scatter` moves the keys.
 *
 * KEY holds a key's bits, and KIND is 'u', 'i' or 'f'. A value is UNITS of UNIT, or with 0 absent.
 */

#define DIGITS 256
#define TOP ((KEY)1 << (8 * sizeof(KEY) - 1))
#define LAST_KEY (KIND == 'u' ? ~(KEY)0 : TOP - 1)

/* An unsigned number in NumPy's order of keys: both zeros are equal, and every NaN is last. */
INLINE KEY rank_of(KEY bits) {
    if (KIND == 'u') return bits;
    if (KIND == 'i') return bits ^ TOP;
    const KEY size = bits & (TOP - 1);
    return size > INFINITY_BITS ? ~(KEY)0 : bits & TOP ? TOP - size : TOP + size;
}

INLINE uint digit_of(KEY bits, int shift) { return (uint)(rank_of(bits) >> shift) % DIGITS; }

INLINE void move_value(global const UNIT *from, long source, global UNIT *to, long target) {
    for (int unit = 0; unit < UNITS; unit++) to[target * UNITS + unit] = from[source * UNITS + unit];
}

#define TABLE(digit) ((digit) * get_num_groups(0) + get_group_id(0))
#define SHARE_START (get_group_id(0) * share)
#define SHARE_STOP min(n, (long)SHARE_START + share)
#define SCATTER_PARAMETERS                                                                    \
    global const KEY *restrict keys, global KEY *restrict sorted, global const UNIT *values, \
    global UNIT *sorted_values, global const ulong *table, long n, long share, int shift
#define DIGIT_TOTAL(digit, groups) table[DIGITS * (groups) + (digit)]

#if GROUP == 1

KERNEL sort_count(global const KEY *keys, global ulong *table, long n, long share, int shift) {
    uint counts[DIGITS];
    for (int digit = 0; digit < DIGITS; digit++) counts[digit] = 0;
    for (long i = SHARE_START, stop = SHARE_STOP; i < stop; i++) counts[digit_of(keys[i], shift)]++;
    for (int digit = 0; digit < DIGITS; digit++) table[TABLE(digit)] = counts[digit];
}

KERNEL sort_offsets(global ulong *table, int groups) {
    ulong sum = 0;
    for (int i = get_group_id(0) * groups, stop = i + groups; i < stop; i++) {
        const ulong count = table[i];
        table[i] = sum;
        sum += count;
    }
    DIGIT_TOTAL(get_group_id(0), groups) = sum;
}

KERNEL sort_scatter(SCATTER_PARAMETERS) {
    ulong places[DIGITS], lower = 0;
    for (int digit = 0; digit < DIGITS; digit++) {
        places[digit] = lower + table[TABLE(digit)];
        lower += DIGIT_TOTAL(digit, get_num_groups(0));
    }
    for (long i = SHARE_START, stop = SHARE_STOP; i < stop; i++) {
        const ulong place = places[digit_of(keys[i], shift)]++;
        sorted[place] = keys[i];
        move_value(values, i, sorted_values, place);
    }
}

#else
#define TILE (GROUP * ITEMS)
#define EACH_ITEM _Pragma("unroll") for (int k = 0; k < ITEMS; k++)
/* A warp here is just as many work-items as a word has bits. They need not run in step. */
#define WARP (GROUP < 32 ? GROUP : 32)
#define WARPS (GROUP / WARP)
/* Each work-item looks after a few consecutive digits. */
#define SPAN (DIGITS / GROUP)
#define EACH_DIGIT _Pragma("unroll") for (int d = 0, digit = id * SPAN; d < SPAN; d++, digit++)

KERNEL sort_count(global const KEY *keys, global ulong *table, long n, long share, int shift) {
    local uint counts[DIGITS];
    const int id = get_local_id(0);
    for (int digit = id; digit < DIGITS; digit += GROUP) counts[digit] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    long i = SHARE_START + id;
    for (const long stop = SHARE_STOP; i + (ITEMS - 1) * GROUP < stop; i += TILE) {
        KEY own[ITEMS];
        EACH_ITEM own[k] = keys[i + k * GROUP];
        EACH_ITEM atomic_inc(&counts[digit_of(own[k], shift)]);
    }
    for (; i < SHARE_STOP; i += GROUP) atomic_inc(&counts[digit_of(keys[i], shift)]);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int digit = id; digit < DIGITS; digit += GROUP) table[TABLE(digit)] = counts[digit];
}

KERNEL sort_offsets(global ulong *table, int groups) {
    local ulong room[SCAN_ROOM];
    const int each = (groups + GROUP - 1) / GROUP, start = get_local_id(0) * each;
    const int stop = min(start + each, groups);
    global ulong *row = table + get_group_id(0) * groups;
    ulong sum = 0, total;
    for (int i = start; i < stop; i++) sum += row[i];
    sum = group_scan(sum, room, &total);
    for (int i = start; i < stop; i++) {
        const ulong count = row[i];
        row[i] = sum;
        sum += count;
    }
    if (get_local_id(0) == 0) DIGIT_TOTAL(get_group_id(0), groups) = total;
}

/* Counts one key for each work-item of a warp, and gives how many with its digit came before it.
 * It finds `masks` all zero and leaves it so. NVIDIA's own votes in place of this were no faster. */
INLINE uint count_in_warp(uint digit, local ushort *counts, local uint *masks) {
    const uint lane = get_local_id(0) % WARP;
    atomic_or(&masks[digit], 1u << lane);
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint peers = masks[digit], before = counts[digit] + popcount(peers & ((1u << lane) - 1));
    barrier(CLK_LOCAL_MEM_FENCE);
    if (peers >> lane == 1) counts[digit] = before + 1, masks[digit] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    return before;
}

/* Tiles are sorted in local memory first, so that neighbours write to neighbouring places. */
KERNEL sort_scatter(SCATTER_PARAMETERS) {
    local union { KEY keys[TILE]; uint masks[WARPS * DIGITS]; } tile;
    local ushort origins[UNITS ? TILE : 1], counts[WARPS][DIGITS];
    local ulong room[SCAN_ROOM], shifts[DIGITS]; /* from a place in the tile to one in `sorted` */
    const int id = get_local_id(0), warp = id / WARP, first = warp * WARP * ITEMS + id % WARP;
    ulong places[SPAN], sum = 0, total;
    EACH_DIGIT {
        places[d] = sum + table[TABLE(digit)];
        sum += DIGIT_TOTAL(digit, get_num_groups(0));
    }
    sum = group_scan(sum, room, &total);
    EACH_DIGIT places[d] += sum;

    for (long start = SHARE_START, stop = SHARE_STOP; start < stop; start += TILE) {
        const int length = min(stop - start, (long)TILE);
        KEY own[ITEMS];
        uint ranks[ITEMS];
        EACH_ITEM own[k] = first + k * WARP < length ? keys[start + first + k * WARP] : LAST_KEY;
        for (int i = id; i < WARPS * DIGITS; i += GROUP) {
            counts[i / DIGITS][i % DIGITS] = 0;
            tile.masks[i] = 0;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_ITEM {
            const uint digit = digit_of(own[k], shift);
            ranks[k] = count_in_warp(digit, counts[warp], tile.masks + warp * DIGITS) << 8 | digit;
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        uint lower = 0; /* the keys of the tile with a lower digit, or in an earlier warp */
        EACH_DIGIT for (int w = 0; w < WARPS; w++) lower += counts[w][digit];
        lower = group_scan(lower, room, &total);
        EACH_DIGIT {
            shifts[digit] = places[d] - lower;
            for (int w = 0; w < WARPS; w++) {
                const uint count = counts[w][digit];
                counts[w][digit] = lower;
                lower += count, places[d] += count;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_ITEM {
            const uint place = counts[warp][ranks[k] % DIGITS] + ranks[k] / DIGITS;
            tile.keys[place] = own[k];
            if (UNITS) origins[place] = first + k * WARP;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_ITEM {
            const int j = id + k * GROUP;
            if (j < length) {
                const ulong place = shifts[digit_of(tile.keys[j], shift)] + j;
                sorted[place] = tile.keys[j];
                if (UNITS) move_value(values, start + origins[j], sorted_values, place);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

#endif
