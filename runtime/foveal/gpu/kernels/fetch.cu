// Copies the jobs from host memory. In a graph, a kernel hands over to the next sooner than a copy does.

struct alignas(BYTES_A_THREAD_COPIES) Bytes {
    unsigned words[BYTES_A_THREAD_COPIES / 4];
};

extern "C" __global__ void __launch_bounds__(THREADS) fetch(const Bytes* __restrict__ on_host, Bytes* jobs) {
    const unsigned index = blockIdx.x * THREADS + threadIdx.x;
    jobs[index] = on_host[index];
}
