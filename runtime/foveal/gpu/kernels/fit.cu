// Frame to network input: convert colour, resize, pad and normalise. One thread for each input pixel.

struct Pixel {
    int bgr[3];
};

__device__ inline Pixel read_pixel(const Source& source, const Tap& row, int y, const Tap& column, int x) {
    Pixel stored;
#pragma unroll
    for (int c = 0; c < 3; ++c) {
        const Component& component = source.components[c];
        const long long offset = (c ? row.chroma[y] : row.luma[y]) * component.row_step +
                                 (c ? column.chroma[x] : column.luma[x]) * component.column_step;
        stored.bgr[c] = reinterpret_cast<const unsigned char*>(component.address)[offset];
    }
    if (!source.is_yuv) return stored;
    Pixel converted;
#pragma unroll
    for (int c = 0; c < 3; ++c) {
        const float* m = source.yuv_to_bgr + 4 * c;
        const float value = m[0] * stored.bgr[0] + m[1] * stored.bgr[1] + m[2] * stored.bgr[2] + m[3];
        converted.bgr[c] = int(fminf(fmaxf(value, 0.f), 255.f) + .5f);
    }
    return converted;
}

// OpenCV's 8-bit bilinear resize, bit for bit. Models trained on it are sensitive to its rounding.
__device__ inline float blend_as_opencv(int a, int b, int c, int d, float across, float down) {
    const int x0 = __float2int_rn((1.f - across) * 2048.f), x1 = __float2int_rn(across * 2048.f);
    const int y0 = __float2int_rn((1.f - down) * 2048.f), y1 = __float2int_rn(down * 2048.f);
    const int upper = (a * x0 + b * x1) >> 4, lower = (c * x0 + d * x1) >> 4;
    return float((((upper * y0) >> 16) + ((lower * y1) >> 16) + 2) >> 2);
}

__device__ inline float blend(int a, int b, int c, int d, float across, float down) {
    return (a * (1.f - across) + b * across) * (1.f - down) + (c * (1.f - across) + d * across) * down;
}

extern "C" __global__ void __launch_bounds__(THREADS) fit(const Model* __restrict__ constants, char* jobs) {
    const Model& model = *constants;
    const int pixels = model.width * model.height;
    const int pixel = blockIdx.x * THREADS + threadIdx.x;
    if (pixel >= pixels) return;
    const Source& source = job_of(model, jobs, blockIdx.y).source;
    const int x = pixel % model.width - source.left, y = pixel / model.width - source.top;
    const bool inside = x >= 0 && x < source.width && y >= 0 && y < source.height;

    float bgr[3] = {};
    if (inside) {
        const Tap* taps = reinterpret_cast<const Tap*>(&source + 1);
        const Tap column = taps[x], row = taps[source.width + y];
        const Pixel a = read_pixel(source, row, 0, column, 0);
        if (column.fraction == 0.f && row.fraction == 0.f) {  // As for every pixel from 1080 rows to 360.
#pragma unroll
            for (int i = 0; i < 3; ++i) bgr[i] = a.bgr[i];
        } else {
            const Pixel b = read_pixel(source, row, 0, column, 1);
            const Pixel c = read_pixel(source, row, 1, column, 0), d = read_pixel(source, row, 1, column, 1);
#pragma unroll
            for (int i = 0; i < 3; ++i)
                bgr[i] = model.float_resize
                             ? blend(a.bgr[i], b.bgr[i], c.bgr[i], d.bgr[i], column.fraction, row.fraction)
                             : blend_as_opencv(a.bgr[i], b.bgr[i], c.bgr[i], d.bgr[i], column.fraction, row.fraction);
        }
    }
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
        const float level = !inside ? model.pad[channel] : model.rgb ? bgr[2 - channel] : bgr[channel];
        const float value = (level - model.mean[channel]) * model.scale[channel];
        const int plane = 3 * blockIdx.y + channel;
        if (model.half_input)
            share_of<Half>(model.input, plane, pixels)[pixel].bits = float_to_half_bits(value);
        else
            share_of<float>(model.input, plane, pixels)[pixel] = value;
    }
}
