// Device memory. Each block lies between two pages that cannot be touched, and ends within 15 bytes of the second.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "runtime.h"

namespace {
constexpr size_t PAGE = 4096, ALIGNMENT = 16;
// New memory holds this, so that reading it gives NaNs. A larger block stays untouched, and costs nothing.
constexpr char JUNK = -1;
constexpr size_t MOST_JUNK = 1 << 30;
enum { TO_DEVICE = 1, TO_HOST, WITHIN_DEVICE };

struct Block { size_t size; int device; };
using Blocks = std::map<const char*, Block>;

std::mutex lock;
auto &on_device = *new Blocks, &pinned = *new Blocks;  // They outlive Python's last frees.
size_t used;

size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

// Returns the device of the block that holds all of these bytes, or -1.
int owner(Blocks& blocks, const void* pointer, size_t size) {
  std::lock_guard guard(lock);
  auto at = static_cast<const char*>(pointer);
  auto next = blocks.upper_bound(at);
  if (next == blocks.begin()) return -1;
  auto& [start, block] = *--next;
  return at + size <= start + block.size ? block.device : -1;
}

int release(char* pointer) {
  std::lock_guard guard(lock);
  auto block = on_device.extract(pointer);
  if (!block) return pointer ? INVALID : OK;
  size_t size = block.mapped().size;
  char *end = pointer + round_up(size, ALIGNMENT), *start = end - round_up(size, PAGE);
  auto is_junk = [](char byte) { return byte == JUNK; };
  if (!std::all_of(start, pointer, is_junk) || !std::all_of(pointer + size, end, is_junk))
    fail("something wrote outside a buffer");
  used -= size;
  munmap(start - PAGE, end - start + 2 * PAGE);
  return OK;
}
}

extern "C" {
int cpu_is_on_device(const void* pointer, size_t size) { return owner(on_device, pointer, size) == touch_device(); }

int hipMalloc(char** out, size_t size) {
  std::lock_guard guard(lock);
  if (cpu_sticky_error) return cpu_sticky_error;
  if (size > CAPACITY - used) return NO_MEMORY;
  size_t length = round_up(size, PAGE);
  void* pages = mmap(nullptr, length + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  char* start = static_cast<char*>(pages) + PAGE;
  if (pages == MAP_FAILED || mprotect(start, length, PROT_READ | PROT_WRITE)) return NO_MEMORY;
  *out = start + length - round_up(size, ALIGNMENT);
  memset(start, JUNK, size > MOST_JUNK ? PAGE : length);
  if (size > MOST_JUNK) memset(start + length - PAGE, JUNK, PAGE);
  on_device[*out] = {size, touch_device()}, used += size;
  return OK;
}
int hipFree(char* pointer) { return drain_all(), release(pointer); }
int hipFreeAsync(char* pointer, Stream* stream) { return enqueue(stream, [=] { release(pointer); }); }
int hipMemGetInfo(size_t* left, size_t* total) {
  touch_device(), *left = CAPACITY - used, *total = CAPACITY;
  return OK;
}

int hipHostMalloc(char** out, size_t size) {
  std::lock_guard guard(lock);
  if (posix_memalign(reinterpret_cast<void**>(out), PAGE, size)) return NO_MEMORY;
  pinned[*out] = {size, touch_device()};
  return OK;
}
int hipHostFree(char* pointer) {
  std::lock_guard guard(lock);
  pinned.erase(pointer), free(pointer);
  return OK;
}

int hipPointerGetAttributes(void* out, void* pointer) {
  struct Attributes { int type, device; void *on_device, *on_host; int managed; unsigned flags; };
  int device = owner(on_device, pointer, 1);
  *static_cast<Attributes*>(out) = device < 0 ? Attributes{0, 0, nullptr, pointer} : Attributes{2, device, pointer};
  return OK;
}

int hipMemcpyAsync(char* to, const char* from, size_t size, int kind, Stream* stream) {
  bool to_device = owner(on_device, to, size) >= 0, from_device = owner(on_device, from, size) >= 0;
  if (!size) return OK;
  if (!to_device && (kind == TO_DEVICE || kind == WITHIN_DEVICE)) return INVALID;
  if (!from_device && (kind == TO_HOST || kind == WITHIN_DEVICE)) return INVALID;
  // Host memory that is not pinned is finished with when the call returns.
  if (!from_device && owner(pinned, from, size) < 0)
    return enqueue(stream, [to, staged = std::vector(from, from + size)] { memcpy(to, staged.data(), staged.size()); });
  int status = enqueue(stream, [=] { memmove(to, from, size); });
  return status || to_device || owner(pinned, to, size) >= 0 ? status : drain(stream);
}
int hipMemcpy(char* to, const char* from, size_t size, int kind) { return hipMemcpyAsync(to, from, size, kind, nullptr); }
int hipMemsetAsync(void* to, int byte, size_t size, Stream* stream) {
  return size && owner(on_device, to, size) < 0 ? INVALID : enqueue(stream, [=] { memset(to, byte, size); });
}
int hipMemset(void* to, int byte, size_t size) { return hipMemsetAsync(to, byte, size, nullptr); }
}
