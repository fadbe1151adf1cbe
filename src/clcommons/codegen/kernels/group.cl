/* An exclusive scan across a work-group, of one ACC for each work-item, by combine(a, b). */

#define RUN 16
#define SCAN_ROOM (GROUP + GROUP / RUN)

/* Each run of values has one spare place, which takes its total and spreads runs over the banks. */
INLINE ACC group_scan(ACC value, local ACC *room, ACC *total) {
    const int id = get_local_id(0), place = id + id / RUN;
    room[place] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (id < GROUP / RUN) {
        local ACC *run = room + id * (RUN + 1);
        ACC sum = NEUTRAL;
#pragma unroll
        for (int k = 0; k < RUN; k++) {
            const ACC next = combine(sum, run[k]);
            run[k] = sum;
            sum = next;
        }
        run[RUN] = sum;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    ACC sum = NEUTRAL, before = NEUTRAL;
#pragma unroll
    for (int run = 0; run < GROUP / RUN; run++) {
        if (run == id / RUN) before = sum;
        sum = combine(sum, room[run * (RUN + 1) + RUN]);
    }
    *total = sum;
    return combine(before, room[place]);
}
