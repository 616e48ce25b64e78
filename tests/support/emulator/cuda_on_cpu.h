// Lets g++ compile Foveal's kernels unchanged. Blocks run one at a time; threads.cpp runs their threads.
#pragma once
#include <algorithm>
#include <cstring>
#include <math.h>

struct Index3 {
    unsigned x, y, z;
};
extern Index3 threadIdx, blockIdx;

void __syncthreads();
unsigned __ballot_sync(unsigned lanes, bool vote);

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)

using std::max;
using std::min;

template <typename To, typename From>
inline To same_bits(From from) {
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

inline unsigned __float_as_uint(float value) { return same_bits<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return same_bits<float>(bits); }
inline int __float2int_rn(float value) { return int(lrintf(value)); }
inline int __clzll(unsigned long long value) { return value ? __builtin_clzll(value) : 64; }
inline int __ffs(unsigned value) { return __builtin_ffs(value); }
inline int __popc(unsigned value) { return __builtin_popcount(value); }

#ifdef __aarch64__
typedef __fp16 HalfFloat;
#else
typedef _Float16 HalfFloat;
#endif
inline float half_bits_to_float(unsigned short bits) { return same_bits<HalfFloat>(bits); }
inline unsigned short float_to_half_bits(float value) { return same_bits<unsigned short>(HalfFloat(value)); }

// Threads change only at barriers and votes, so a plain addition is atomic.
template <typename T>
inline T atomicAdd(T* address, T amount) {
    const T before = *address;
    *address += amount;
    return before;
}

inline void atomicOr(unsigned* address, unsigned bits) { *address |= bits; }
