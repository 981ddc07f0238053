// Runs a grid a block at a time. Each thread is a fiber that gives way only at a barrier. x86-64.
#include <sys/mman.h>

#include <algorithm>
#include <vector>

#include "grid.h"
#include "runtime.h"

extern "C" {
dim3 threadIdx, blockIdx, blockDim, gridDim;
alignas(64) char cpu_dynamic_shared[65536];
// swapcontext would make a system call each time.
void cpu_switch(void** save, void* resume);
}
asm(R"(.text
cpu_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi); mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret)");

namespace {
constexpr unsigned MOST_THREADS = 1024, STACK_BYTES = (256 << 10) + 64;
// A launch waits while more than this is queued before it.
constexpr size_t MOST_PENDING = 256;
enum State { READY, AT_WARP, AT_BLOCK, DONE };
struct Fiber { void* stack; State state; dim3 index; unsigned long long offer; };

Fiber fibers[MOST_THREADS], *current;
void* scheduler;
void (*kernel)(void**);
void** arguments;

void wait(State state) {
  current->state = state;
  cpu_switch(&current->stack, scheduler);
}

// A fiber lives for good, and runs one kernel each time it is made ready.
void serve() {
  for (;;) kernel(arguments), wait(DONE);
}

bool make_fibers() {
  auto memory = static_cast<char*>(mmap(nullptr, MOST_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (memory == MAP_FAILED) return false;
  for (auto& fiber : fibers) {
    auto top = reinterpret_cast<void**>(memory += STACK_BYTES);
    top[-2] = reinterpret_cast<void*>(serve);
    fiber.stack = top - 8;
  }
  return true;
}

void run_block(unsigned count) {
  for (unsigned i = 0; i < count; ++i) fibers[i].state = READY;
  for (bool block_waits = true; block_waits;) {
    block_waits = false;
    for (unsigned first = 0; first < count; first += warpSize) {
      bool warp_waits = true;
      for (bool released = true; warp_waits; released = false) {
        warp_waits = false;
        for (current = fibers + first; current < fibers + std::min(count, first + warpSize); ++current) {
          if (current->state == DONE || (current->state == AT_BLOCK && !released)) continue;
          threadIdx = current->index;
          cpu_switch(&scheduler, current->stack);
          warp_waits |= current->state == AT_WARP;
          block_waits |= current->state == AT_BLOCK;
        }
      }
    }
  }
}

void run_grid(dim3 grid, dim3 block) {
  unsigned count = block.x * block.y * block.z;
  gridDim = grid, blockDim = block;
  for (unsigned i = 0; i < count; ++i) fibers[i].index = {i % block.x, i / block.x % block.y, i / block.x / block.y};
  for (blockIdx.z = 0; blockIdx.z < grid.z; ++blockIdx.z)
    for (blockIdx.y = 0; blockIdx.y < grid.y; ++blockIdx.y)
      for (blockIdx.x = 0; blockIdx.x < grid.x; ++blockIdx.x) run_block(count);
}
}

extern "C" {
void __syncthreads() { wait(AT_BLOCK); }
void cpu_sync_warp() { wait(AT_WARP); }
unsigned long long cpu_exchange(unsigned long long value, int lane) {
  current->offer = value;
  wait(AT_WARP);
  value = fibers[(current - fibers) / warpSize * warpSize + lane].offer;
  wait(AT_WARP);
  return value;
}

int hipModuleLaunchKernel(const Kernel* entry, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                          unsigned bz, unsigned shared, Stream* stream, char** values) {
  static bool has_fibers = make_fibers();
  size_t count = size_t(bx) * by * bz;
  if (!has_fibers) return NO_MEMORY;
  if (!count || count > MOST_THREADS || shared > sizeof cpu_dynamic_shared) return INVALID;
  if (!gx || !gy || !gz || gx >> 31 || (gy | gz) >> 16) return INVALID;
  if (stream && stream->device != touch_device()) return BAD_HANDLE;
  std::vector<std::vector<char>> copies;
  for (auto size = entry->sizes; *size; ++size, ++values) copies.emplace_back(*values, *values + *size);
  drain(stream, MOST_PENDING);
  return enqueue(stream, [=]() mutable {
    std::vector<void*> pointers;
    for (auto& copy : copies) pointers.push_back(copy.data());
    kernel = entry->run, arguments = pointers.data();
    run_grid({gx, gy, gz}, {bx, by, bz});
  });
}
}
