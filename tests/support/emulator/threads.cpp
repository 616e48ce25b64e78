// Runs a block's threads as fibers. Warps and lanes go in a different order after each barrier, so that a
// missing barrier changes the result.
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <functional>

#include "cuda_on_cpu.h"

Index3 threadIdx, blockIdx;

namespace {

constexpr unsigned MOST_THREADS = 1024, WARP = 32, STACK_BYTES = 64 << 10;
enum State { READY, AT_VOTE, AT_BARRIER, DONE };

struct Fiber {
    void* resume_point[5];
    bool started, vote;
    State state;
    unsigned ballot;
    alignas(16) char stack[STACK_BYTES];
} fibers[MOST_THREADS];

void* scheduler_point[5];
const std::function<void()>* kernel;
unsigned shuffle = 1;

// The builtin jumps save no signal mask, which makes them a hundred times as fast as swapcontext.
__attribute__((noinline)) void jump(void** point) { __builtin_longjmp(point, 1); }

__attribute__((noinline)) void pause_as(State state) {
    fibers[threadIdx.x].state = state;
    if (!__builtin_setjmp(fibers[threadIdx.x].resume_point)) jump(scheduler_point);
}

void fiber_main() {
    for (;;) {
        (*kernel)();
        pause_as(DONE);
    }
}

__attribute__((noinline)) void resume(unsigned thread) {
    threadIdx = {thread, 0, 0};
    if (__builtin_setjmp(scheduler_point)) return;
    Fiber& fiber = fibers[thread];
    if (fiber.started) jump(fiber.resume_point);
    fiber.started = true;
    static ucontext_t start;
    getcontext(&start);
    start.uc_stack = {fiber.stack, 0, STACK_BYTES};
    makecontext(&start, fiber_main, 0);
    setcontext(&start);
}

void require(bool holds, const char* fault) {
    if (holds) return;
    std::fprintf(stderr, "emulated GPU: %s\n", fault);
    std::abort();
}

void run_warp(unsigned first) {
    for (;;) {
        unsigned voters = 0, ballot = 0;
        for (unsigned step = 0; step < WARP; ++step) {
            const unsigned lane = step ^ (shuffle >> 8) % WARP;
            resume(first + lane);
            if (fibers[first + lane].state == AT_VOTE) ++voters, ballot |= unsigned(fibers[first + lane].vote) << lane;
        }
        if (!voters) return;
        require(voters == WARP, "only some lanes of a warp reached a vote");
        for (unsigned lane = 0; lane < WARP; ++lane) fibers[first + lane].ballot = ballot;
    }
}

}  // namespace

void __syncthreads() { pause_as(AT_BARRIER); }

unsigned __ballot_sync(unsigned lanes, bool vote) {
    require(lanes == ~0u, "only whole warps can vote");
    fibers[threadIdx.x].vote = vote;
    pause_as(AT_VOTE);
    return fibers[threadIdx.x].ballot;
}

void run_block(const std::function<void()>& body, unsigned x, unsigned y, unsigned threads) {
    const unsigned warps = threads / WARP;
    require(threads % WARP == 0 && threads <= MOST_THREADS && !(warps & (warps - 1)), "unsupported block size");
    kernel = &body;
    blockIdx = {x, y, 0};
    for (;;) {
        shuffle = shuffle * 1103515245 + 12345;
        for (unsigned step = 0; step < warps; ++step) run_warp((step ^ (shuffle >> 16) % warps) * WARP);
        unsigned waiting = 0;
        for (unsigned thread = 0; thread < threads; ++thread) waiting += fibers[thread].state == AT_BARRIER;
        if (!waiting) return;
        require(waiting == threads, "only some threads of a block reached a barrier");
    }
}
