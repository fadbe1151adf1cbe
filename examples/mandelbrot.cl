/* Steps until each point leaves the circle of radius 2, or `limit` if it never does. */
kernel void mandelbrot(global ushort *steps, float2 corner, float pixel, ushort limit) {
    const float2 c = corner + pixel * (float2)(get_global_id(0), get_global_id(1));
    float2 z = 0;
    ushort step = 0;
    for (; step < limit && dot(z, z) <= 4; step++)
        z = (float2)(z.x * z.x - z.y * z.y, 2 * z.x * z.y) + c;
    steps[get_global_id(1) * get_global_size(0) + get_global_id(0)] = step;
}
