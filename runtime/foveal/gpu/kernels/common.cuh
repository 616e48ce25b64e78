// Shared by the kernels. The structures and constants come from records.py.

typedef unsigned long long Key;

constexpr unsigned ALL_LANES = 0xffffffffu;

struct alignas(16) Box {
    float left, top, right, bottom;
};

struct Half {
    unsigned short bits;
};

// NVRTC finds no cuda_fp16.h on a device without the toolkit.
#ifdef __CUDACC__
__device__ inline float half_bits_to_float(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ inline unsigned short float_to_half_bits(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

__device__ inline float widen(float value) { return value; }
__device__ inline float widen(Half value) { return half_bits_to_float(value.bits); }

__device__ inline float sigmoid(float value) { return 1.f / (1.f + expf(-value)); }

template <typename T>
__device__ inline T* share_of(unsigned long long address, int image, long long count) {
    return reinterpret_cast<T*>(address) + image * count;
}

__device__ inline Job& job_of(const Model& model, char* jobs, int image) {
    return *reinterpret_cast<Job*>(jobs + image * model.job_bytes);
}

__device__ inline int level_of(const Model& model, int box) {
    int level = 0;
    while (level + 1 < model.level_count && box >= model.levels[level + 1].first_box) ++level;
    return level;
}

// Keys are unique and sort as candidates do: by rank, and among equals the lower index first.
__device__ inline Key make_key(float rank, unsigned index) {
    const unsigned bits = rank == 0.f ? 0u : __float_as_uint(rank);  // -0 ties with +0.
    return Key(bits >> 31 ? ~bits : bits | 0x80000000u) << 32 | ~index;
}

__device__ inline float rank_of(Key key) {
    const unsigned bits = unsigned(key >> 32);
    return __uint_as_float(bits >> 31 ? bits & 0x7fffffffu : ~bits);
}

__device__ inline unsigned index_of(Key key) { return ~unsigned(key); }
