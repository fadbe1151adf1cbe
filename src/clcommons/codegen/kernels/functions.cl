/* Functions that the table of operations calls. A program gets only those that it names, once for
 * each real or integer type T. T2 is the complex type, and a blank line ends a function. */

INLINE float to_half_T(T x) {
    ushort bits;
    vstore_half_rte(x, 0, (half *)&bits);
    return vload_half(0, (half *)&bits);
}

INLINE float next_half_T(T a, T b) {
    if (isnan(a) || isnan(b) || a == b) return isnan(b) ? b : a;
    ushort bits;
    vstore_half(a == 0 ? copysign(a, b) : a, 0, (half *)&bits);
    bits += a == 0 || (a < b) == (a > 0) ? 1 : -1;
    return vload_half(0, (half *)&bits);
}

INLINE T quotient_by_floats_T(T a, T b) {
    /* A CPU has vector code only for dividing floats. In a float of twice the width, adding a half
     * keeps the quotient so far from every integer that no rounding can carry it across one.
     * Dividing by 0 or -1 could overflow, and is to give the same as multiplying by them. */
    const bool is_factor = (b == 0) | ((b < 0) & (b == (T)-1));
    const float margin = a < 0 ? -0.5f : 0.5f;
    const T divisor = is_factor ? 1 : b;
    const T quotient = sizeof(T) <= 2 ? (T)((a + margin) / divisor) : (T)((a + (WIDEST_FLOAT)margin) / divisor);
    const T rest = a - quotient * divisor;
    return (uint)(quotient - ((rest != 0) & ((rest < 0) != (b < 0)))) * (is_factor ? b : 1);
}

INLINE T integer_quotient_T(T a, T b) {
    if (DIVIDES_AS_FLOAT(T)) return quotient_by_floats_T(a, b);
    if (b == 0) return 0;
    if (b < 0 && b == (T)-1) return 0 - (ulong)a;
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

INLINE T integer_remainder_T(T a, T b) {
    if (DIVIDES_AS_FLOAT(T)) return (a - (uint)quotient_by_floats_T(a, b) * b) * (b != 0);
    if (b == 0 || (b < 0 && b == (T)-1)) return 0;
    const T rest = a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

INLINE T integer_power_T(T a, T b) {
    ulong power = 1;
    for (ulong base = a, rest = b; rest; rest >>= 1, base *= base) power *= rest & 1 ? base : 1;
    return power;
}

INLINE T small_power_T(T a, int n) {
    /* For exponents up to 15 in size, whose roundings stay within the bound of `pow`. */
    const T a2 = a * a, a4 = a2 * a2;
    const uint bits = abs(n);
    const T power = (bits & 1 ? a : 1) * (bits & 2 ? a2 : 1) * (bits & 4 ? a4 : 1) * (bits & 8 ? a4 * a4 : 1);
    return n < 0 ? 1 / power : power;
}

INLINE T quick_fmod_T(T a, T b) {
    /* If this rest is in range, then the quotient was right and the rest is exact. */
    const T x = fabs(a), y = fabs(b), rest = fma(-trunc(x / y), y, x);
    return rest >= 0 && rest < y ? copysign(rest, a) : fmod(a, b);
}

INLINE T floored_remainder_T(T a, T b) {
    const T rest = quick_fmod_T(a, b);
    return rest == 0 ? copysign((T)0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

INLINE T floored_quotient_T(T a, T b) {
    if (b == 0 || !isfinite(a) || !isfinite(b)) return a / b;
    const T rest = quick_fmod_T(a, b), exact = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    if (exact == 0) return copysign((T)0, a / b);
    return floor(exact) + (exact - floor(exact) > (T)0.5f);
}

INLINE T c_abs_T(T2 a) {
    /* This is `hypot`, in a form of which a CPU's compiler makes vector code. */
    const T x = fabs(a.x), y = fabs(a.y), larger = x > y ? x : y, ratio = (x > y ? y : x) / larger;
    const T size = larger * sqrt(1 + ratio * ratio);
    return (x == INFINITY) | (y == INFINITY) ? INFINITY : x + y == 0 ? 0 : size;
}

INLINE T2 c_multiply_T(T2 a, T2 b) { return (T2)(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }

INLINE T2 c_divide_T(T2 a, T2 b) {
    if (b.x == 0 && b.y == 0) return a / fabs(b);
    if (fabs(b.x) < fabs(b.y)) a = (T2)(a.y, -a.x), b = (T2)(b.y, -b.x);
    const T ratio = b.y / b.x, scale = 1 / (b.x + b.y * ratio);
    return (T2)(a.x + a.y * ratio, a.y - a.x * ratio) * scale;
}

INLINE T2 c_sign_T(T2 z) {
    if (isnan(z.x) || isnan(z.y)) return (T2)NAN;
    if (isinf(z.x) != isinf(z.y)) return isinf(z.x) ? (T2)(sign(z.x), 0) : (T2)(0, sign(z.y));
    const T size = fmax(fabs(z.x), fabs(z.y));
    return size == 0 ? (T2)0 : z / size / hypot(z.x / size, z.y / size);
}

INLINE T2 c_sqrt_T(T2 z) {
    if (isinf(z.y)) return (T2)(INFINITY, z.y);
    const T zero = isnan(z.y) ? z.y : 0, size = fmax(fabs(z.x), fabs(z.y));
    if (isinf(z.x)) return z.x > 0 ? (T2)(z.x, copysign(zero, z.y)) : (T2)(zero, copysign(z.x, z.y));
    if (z.x == 0 && z.y == 0) return (T2)(0, z.y);
    const T scale = size > 1e30f ? 0.25f : size < 1e-30f ? 0x1p30f : 1; /* keeps the sum in range */
    const T2 v = z * (scale * scale);
    const T root = sqrt((fabs(v.x) + hypot(v.x, v.y)) / 2) / scale, other = z.y / (2 * root);
    return z.x >= 0 ? (T2)(root, other) : (T2)(fabs(other), copysign(root, z.y));
}

INLINE T2 c_polar_T(T2 z, T size, T cosine, T sine) {
    /* The exponential of `z`, given that of its real part, and the cosine and sine of the other. */
    const T2 turn = (T2)(cosine, sine);
    if (fabs(z.x) < 80 && z.y != 0) return turn * size;
    if (z.y == 0) return (T2)(size, z.y);
    if (isinf(z.x) && !isfinite(z.y)) return z.x < 0 ? (T2)0 : (T2)(z.x, NAN);
    return turn * exp(z.x / 2) * exp(z.x / 2); /* which overflows only if the result must */
}

INLINE T2 c_exp_T(T2 z) { return c_polar_T(z, exp(z.x), cos(z.y), sin(z.y)); }

INLINE T2 c_expm1_T(T2 z) {
    if (z.y == 0) return (T2)(z.x == 0 ? 0 : expm1(z.x), z.y);
    if (!(fabs(z.x) < 1)) return c_exp_T(z) - (T2)(1, 0);
    return (T2)(expm1(z.x) * cos(z.y) - 2 * sin(z.y / 2) * sin(z.y / 2), exp(z.x) * sin(z.y));
}

INLINE T c_log_size_T(T2 z) {
    const T size = hypot(z.x, z.y), most = fmax(fabs(z.x), fabs(z.y)), least = fmin(fabs(z.x), fabs(z.y));
    if (size > 0.7f && size < 1.4f) return log1p((most - 1) * (most + 1) + least * least) / 2;
    return size > 1e30f ? log(hypot(z.x / 2, z.y / 2)) + log((T)2) : log(size);
}

INLINE T2 c_log_T(T2 z) { return (T2)(c_log_size_T(z), atan2(z.y, z.x)); }

INLINE T2 c_log1p_T(T2 z) {
    if (!(hypot(z.x, z.y) < 0.5f)) return c_log_T((T2)(1 + z.x, z.y));
    return (T2)(log1p(z.x * (2 + z.x) + z.y * z.y) / 2, atan2(z.y, 1 + z.x));
}

INLINE T2 c_pow_T(T2 a, T2 b) {
    if (b.x == 0 && b.y == 0) return (T2)(1, 0);
    if (a.x == 0 && a.y == 0) return b.x > 0 ? (T2)0 : (T2)NAN;
    if (b.y != 0 || b.x != rint(b.x) || fabs(b.x) > 100) return c_exp_T(c_multiply_T(b, c_log_T(a)));
    T2 power = (T2)(1, 0);
    for (int rest = fabs(b.x); rest; rest >>= 1, a = c_multiply_T(a, a))
        if (rest & 1) power = c_multiply_T(power, a);
    return b.x < 0 ? c_divide_T((T2)(1, 0), power) : power;
}

INLINE T2 c_sinh_T(T2 z) {
    if (z.y == 0) return (T2)(sinh(z.x), z.y);
    if (!isfinite(z.y) && (z.x == 0 || isinf(z.x))) return (T2)(z.x, NAN);
    return (T2)(sinh(z.x) * cos(z.y), cosh(z.x) * sin(z.y));
}

INLINE T2 c_cosh_T(T2 z) {
    if (z.y == 0) return (T2)(cosh(z.x), z.y * copysign((T)1, z.x));
    if (!isfinite(z.y) && (z.x == 0 || isinf(z.x))) return z.x == 0 ? (T2)(NAN, 0) : (T2)(INFINITY, NAN);
    return (T2)(cosh(z.x) * cos(z.y), sinh(z.x) * sin(z.y));
}

INLINE T2 c_tanh_T(T2 z) {
    if (z.y == 0) return (T2)(tanh(z.x), z.y);
    if (isinf(z.x)) return (T2)(sign(z.x), isfinite(z.y) ? copysign((T)0, z.y) : 0);
    if (!isfinite(z.y)) return (T2)(z.x == 0 ? z.x : NAN, NAN);
    if (fabs(z.x) > 22) return (T2)(sign(z.x), 2 * sin(z.y) * cos(z.y) * 2 * exp(-2 * fabs(z.x)));
    const T t = tan(z.y), b = 1 + t * t, s = sinh(z.x);
    return (T2)(b * sqrt(1 + s * s) * s, t) / (1 + b * s * s);
}

INLINE T2 c_asin_T(T2 z) {
    if (z.x == 0 && isnan(z.y)) return z;
    if (hypot(z.x, z.y) > 1e9f) return (T2)(atan2(z.x, fabs(z.y)), copysign(c_log_size_T(z) + log((T)2), z.y));
    const T2 p = c_sqrt_T((T2)(1 - z.x, -z.y)), q = c_sqrt_T((T2)(1 + z.x, z.y));
    return (T2)(atan2(z.x, p.x * q.x - p.y * q.y), asinh(p.x * q.y - p.y * q.x));
}

INLINE T2 c_acos_T(T2 z) {
    if (z.x == 0 && isnan(z.y)) return (T2)(acos(z.x), z.y);
    if (hypot(z.x, z.y) > 1e9f) return (T2)(atan2(fabs(z.y), z.x), -copysign(c_log_size_T(z) + log((T)2), z.y));
    const T2 p = c_sqrt_T((T2)(1 - z.x, -z.y)), q = c_sqrt_T((T2)(1 + z.x, z.y));
    return (T2)(2 * atan2(p.x, q.x), asinh(q.x * p.y - q.y * p.x));
}

INLINE T2 c_acosh_T(T2 z) {
    const T2 angle = c_acos_T(z);
    return (T2)(fabs(angle.y), isnan(z.y) ? angle.x : copysign(angle.x, z.y));
}

INLINE T2 c_atanh_T(T2 z) {
    if (z.x == 0 && isnan(z.y)) return z;
    const T size = hypot(z.x / 2, z.y / 2), x = fabs(z.x);
    if (size > 1e9f) {
        const T angle = isnan(z.y) ? z.y : copysign(acos((T)0), z.y);
        return (T2)(isinf(size) ? copysign((T)0, z.x) : z.x / size / size / 4, angle);
    }
    const T rest = hypot(1 - x, z.y);
    const T real = rest < 1e-9f ? (log((T)2) - log(rest)) / 2 : log1p(4 * x / (rest * rest)) / 4;
    return (T2)(copysign(real, z.x), atan2(2 * z.y, (1 - x) * (1 + x) - z.y * z.y) / 2);
}

/* How many of the `count` sorted items come before `value`, or with `is_right` do not come after. */
INLINE long search_T(global const T *items, long count, T value, bool is_right) {
    /* Every value takes the same number of steps, and none branches, which a CPU would mispredict. */
    long low = 0;
    for (long places = count + 1, step; (step = places / 2); places -= step) {
        const T item = items[low + step - 1], a = is_right ? value : item, b = is_right ? item : value;
        low += step & -(long)(((a < b) | ((b != b) & (a == a))) != is_right);
    }
    return low;
}

INLINE T philox_T(T index, T key, T draw, T *high) {
    uint c0 = index, c1 = index >> 32, c2 = draw, c3 = draw >> 32, k0 = key, k1 = key >> 32;
#pragma unroll
    for (int round = 0; round < 10; round++, k0 += 0x9E3779B9u, k1 += 0xBB67AE85u) {
        const ulong first = (ulong)c0 * 0xD2511F53u, second = (ulong)c2 * 0xCD9E8D57u;
        c0 = (uint)(second >> 32) ^ c1 ^ k0, c1 = second;
        c2 = (uint)(first >> 32) ^ c3 ^ k1, c3 = first;
    }
    *high = (T)c3 << 32 | c2;
    return (T)c1 << 32 | c0;
}

INLINE T random_bits_T(T index, T key, T draw) {
    /* Elements 256 apart share a block, since one work-item of a GPU computes both. */
    T high;
    const T low = philox_T(index & ~(T)256, key, draw, &high);
    return index & 256 ? high : low;
}

INLINE uint random_word_T(T index, T key, T draw) {
    const T bits = random_bits_T(index & ~(T)512, key, draw);
    return index & 512 ? bits >> 32 : bits;
}

INLINE float sine_of_turn_T(uint turn) {
    /* A whole turn is 2^32, so the angle comes within a quarter turn of 0 exactly. There Taylor's
     * series up to x^11 is as good as a float, and quicker than the built-in. */
    const int reflected = (turn + (1u << 30)) >> 31 ? (1u << 31) - turn : turn;
    const float x = reflected * (M_PI_F * 0x1p-31f), s = x * x;
    const float tail = mad(s, mad(s, -1.0f / 39916800, 1.0f / 362880), -1.0f / 5040);
    return mad(x * s, mad(s, mad(s, tail, 1.0f / 120), -1.0f / 6), x);
}

INLINE T random_below_T(T index, T key, T draw, T count) {
    /* The block is a fraction of 128 bits, so its product with `count` has no bias to speak of. */
    T high;
    const T carried = mul_hi(philox_T(index, key, draw, &high), count);
    return count ? mul_hi(high, count) + (high * count + carried < carried) : high;
}
