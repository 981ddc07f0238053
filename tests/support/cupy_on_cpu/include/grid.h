// What a compiled kernel and the runtime share.
#pragma once

struct dim3 { unsigned x, y, z; };
// The sizes of the arguments end with a 0.
struct Kernel { void (*run)(void** arguments); unsigned sizes[32]; };

extern "C" {
extern dim3 threadIdx, blockIdx, blockDim, gridDim;
extern char cpu_dynamic_shared[];
void __syncthreads();
void cpu_sync_warp();
// Offers a value to the warp, and returns the one that the given lane offered.
unsigned long long cpu_exchange(unsigned long long value, int lane);
}

constexpr int warpSize = 64;
