/* One pass of a stable radix sort, over 8 bits. Each work-group has a `share` of consecutive keys.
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

#if GROUP == 1

KERNEL sort_count(global const KEY *keys, global ulong *table, long n, long share, int shift) {
    uint counts[DIGITS];
    for (int digit = 0; digit < DIGITS; digit++) counts[digit] = 0;
    for (long i = SHARE_START, stop = SHARE_STOP; i < stop; i++) counts[digit_of(keys[i], shift)]++;
    for (int digit = 0; digit < DIGITS; digit++) table[TABLE(digit)] = counts[digit];
}

KERNEL sort_scatter(SCATTER_PARAMETERS) {
    ulong places[DIGITS];
    for (int digit = 0; digit < DIGITS; digit++) places[digit] = table[TABLE(digit)];
    for (long i = SHARE_START, stop = SHARE_STOP; i < stop; i++) {
        const ulong place = places[digit_of(keys[i], shift)]++;
        sorted[place] = keys[i];
        move_value(values, i, sorted_values, place);
    }
}

#else
#define TILE (GROUP * ITEMS)
#define EACH_ITEM _Pragma("unroll") for (int k = 0; k < ITEMS; k++)
#define EACH_ROW _Pragma("unroll") for (int row = 0; row < 8; row++)
#define COUNTER(index) counters[(index) + (index) / 32]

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

/* Sorts a tile by 4 bits. Each work-item counts its own keys in a column of 8 words of two 16-bit
 * counters, and one scan of all the words gives every key its place. */
INLINE void split(local KEY *tile, local ushort *origins, local uint *counters, local uint *room,
                  int shift, bool is_first) {
    const int id = get_local_id(0);
    KEY own[ITEMS];
    uint places[ITEMS], words[8], sum = 0, total;
    EACH_ROW COUNTER(row * GROUP + id) = 0;
    EACH_ITEM {
        own[k] = tile[id * ITEMS + k];
        const uint digit = (uint)(rank_of(own[k]) >> shift), half_shift = (digit & 8) * 2;
        const uint word = COUNTER(digit % 8 * GROUP + id);
        COUNTER(digit % 8 * GROUP + id) = word + (1 << half_shift);
        places[k] = word >> half_shift & 0xffff;
        if (UNITS) places[k] |= (uint)(is_first ? id * ITEMS + k : origins[id * ITEMS + k]) << 16;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_ROW {
        words[row] = sum;
        sum += COUNTER(id * 8 + row);
    }
    sum = group_scan(sum, room, &total);
    EACH_ROW COUNTER(id * 8 + row) = words[row] + sum + (total << 16);
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_ITEM {
        const uint digit = (uint)(rank_of(own[k]) >> shift);
        const uint place = (places[k] + (COUNTER(digit % 8 * GROUP + id) >> (digit & 8) * 2)) & 0xffff;
        tile[place] = own[k];
        if (UNITS) origins[place] = (places[k] >> 16);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

/* Tiles are sorted in local memory first, so that neighbours write to neighbouring places. */
KERNEL sort_scatter(SCATTER_PARAMETERS) {
    local KEY tile[TILE];
    local ushort origins[UNITS ? TILE : 1], firsts[DIGITS], ends[DIGITS];
    local uint counters[8 * GROUP + GROUP / 4], room[SCAN_ROOM];
    local ulong places[DIGITS];
    const int id = get_local_id(0);
    for (int digit = id; digit < DIGITS; digit += GROUP) places[digit] = table[TABLE(digit)];

    for (long start = SHARE_START, stop = SHARE_STOP; start < stop; start += TILE) {
        const int length = min(stop - start, (long)TILE);
        KEY own[ITEMS];
        EACH_ITEM own[k] = id + k * GROUP < length ? keys[start + id + k * GROUP] : LAST_KEY;
        EACH_ITEM tile[id + k * GROUP] = own[k];
        for (int digit = id; digit < DIGITS; digit += GROUP) firsts[digit] = ends[digit] = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        split(tile, origins, counters, room, shift, true);
        split(tile, origins, counters, room, shift + 4, false);

        EACH_ITEM {
            const int j = id + k * GROUP;
            own[k] = tile[j];
            const uint digit = digit_of(own[k], shift), previous = digit_of(tile[max(j - 1, 0)], shift);
            if (digit != previous) firsts[digit] = ends[previous] = j;
            if (j == TILE - 1) ends[digit] = TILE;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int digit = id; digit < DIGITS; digit += GROUP) places[digit] -= firsts[digit];
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_ITEM {
            const int j = id + k * GROUP;
            if (j < length) {
                const ulong place = places[digit_of(own[k], shift)] + j;
                sorted[place] = own[k];
                if (UNITS) move_value(values, start + origins[j], sorted_values, place);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int digit = id; digit < DIGITS; digit += GROUP) places[digit] += ends[digit];
    }
}

#endif
