/* Products of matrices of T. A work-group computes a tile of the result, and each of its work-items
 * EACH x EACH elements of that, in quads. The operands pass through local memory, DEPTH terms at a
 * time, and the next terms are loaded while these are multiplied.
 *
 * A_BY_TERMS and B_BY_TERMS tell whether an operand's neighbours in memory are successive terms.
 */

#define ACROSS 16
#define DOWN (GROUP / ACROSS)
#define ROWS (DOWN * EACH)
#define COLUMNS (ACROSS * EACH)
#define FOR(index, count) _Pragma("unroll") for (int index = 0; index < (count); index++)

/* Load number `load` of a work-item is of this line, a row or a column, and of this term. */
#define LINE(by_terms, lines) (by_terms ? id / DEPTH + load * (GROUP / DEPTH) : (id + load * GROUP) % lines)
#define TERM(by_terms, lines) (by_terms ? id % DEPTH : (id + load * GROUP) / lines)

/* A line past the edge repeats the last, and its results are never stored. */
#define LOCATE(x, by_terms, lines, first, count)                                      \
    T x##_next[lines * DEPTH / GROUP];                                                \
    global const T *x##_from[lines * DEPTH / GROUP];                                  \
    FOR(load, lines * DEPTH / GROUP)                                                  \
        x##_from[load] = (global const T *)x + x##_offset + matrix * x##_batch +      \
                         min(first + LINE(by_terms, lines), count - 1) * x##_line +   \
                         (begin + TERM(by_terms, lines)) * x##_term;
#define FETCH(x, by_terms, lines)                                                     \
    FOR(load, lines * DEPTH / GROUP) {                                                \
        x##_next[load] = TERM(by_terms, lines) < left ? *x##_from[load] : 0;          \
        x##_from[load] += DEPTH * x##_term;                                           \
    }
#define SHARE(x, by_terms, lines)                                                     \
    FOR(load, lines * DEPTH / GROUP)                                                  \
        ((local T *)x##_tile[side][TERM(by_terms, lines)])[LINE(by_terms, lines)] = x##_next[load];
#define UNPACK(values, quad) \
    { const T4 v = quad; values[4 * q] = v.x, values[4 * q + 1] = v.y, values[4 * q + 2] = v.z, values[4 * q + 3] = v.w; }

/* The result has the shape (parts, matrices, m, n), and each part is of `span` terms. */
KERNEL matmul(global const void *restrict a, long a_offset, long a_batch, long a_line, long a_term,
              global const void *restrict b, long b_offset, long b_batch, long b_line, long b_term,
              global void *restrict out, long matrices, long m, long n, long terms, int span) {
    /* The spare quad spreads a line's terms over the banks. */
    local T4 a_tile[2][DEPTH][ROWS / 4 + 1], b_tile[2][DEPTH][COLUMNS / 4 + 1];
    const int id = get_local_id(0), x = id % ACROSS, y = id / ACROSS;
    const uint across = (n + COLUMNS - 1) / COLUMNS, down = (m + ROWS - 1) / ROWS;
    const uint tile = get_group_id(0), result = tile / across / down;
    const long column = tile % across * (long)COLUMNS, row = tile / across % down * (long)ROWS;
    const long matrix = result % (uint)matrices, begin = result / (uint)matrices * (long)span;
    int left = min(terms - begin, (long)span);

    T sums[EACH][EACH];
    FOR(i, EACH) FOR(j, EACH) sums[i][j] = 0;
    LOCATE(a, A_BY_TERMS, ROWS, row, m)
    LOCATE(b, B_BY_TERMS, COLUMNS, column, n)
    FETCH(a, A_BY_TERMS, ROWS)
    FETCH(b, B_BY_TERMS, COLUMNS)
    for (int side = 0; left > 0; side ^= 1) {
        SHARE(a, A_BY_TERMS, ROWS)
        SHARE(b, B_BY_TERMS, COLUMNS)
        barrier(CLK_LOCAL_MEM_FENCE);
        left -= DEPTH;
        FETCH(a, A_BY_TERMS, ROWS)
        FETCH(b, B_BY_TERMS, COLUMNS)
        FOR(term, DEPTH) {
            T of_a[EACH], of_b[EACH];
            FOR(q, EACH / 4) UNPACK(of_a, a_tile[side][term][y + q * DOWN])
            FOR(q, EACH / 4) UNPACK(of_b, b_tile[side][term][x + q * ACROSS])
            FOR(i, EACH) FOR(j, EACH) sums[i][j] += of_a[i] * of_b[j];
        }
    }

    FOR(i, EACH) FOR(q, EACH / 4) {
        const long r = row + (y + i / 4 * DOWN) * 4 + i % 4, c = column + (x + q * ACROSS) * 4;
        global T *to = (global T *)out + (result * m + r) * n + c;
        if (r < m && c < n && n % 4 == 0)
            *(global T4 *)to = (T4)(sums[i][4 * q], sums[i][4 * q + 1], sums[i][4 * q + 2], sums[i][4 * q + 3]);
        else if (r < m)
            FOR(j, 4) if (c + j < n) to[j] = sums[i][4 * q + j];
    }
}
