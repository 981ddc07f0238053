// HIP's runtime: two devices, errors and modules.
#include "runtime.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "grid.h"

void fail(const char* why) {
  fprintf(stderr, "cupy_on_cpu: %s\n", why);
  abort();
}

bool has_option(const std::string& word) {
  static auto& options = *new std::string(" " + std::string(getenv("CUPY_ON_CPU") ?: "") + " ");
  return options.find(" " + word + " ") != options.npos;
}

namespace {
constexpr int DEVICE_COUNT = 2;
thread_local int current_device;

// The start of hipDeviceProp_tR0600.
struct Properties {
  char name[256], identifiers[28];
  size_t memory, shared;
  int registers, warp;
  size_t pitch;
  int threads, block[3], grid[3], clock;
  size_t constants;
  int major, minor;
  size_t alignments[2];
  int overlap, processors;
  char rest[1472 - 392];
};
static_assert(sizeof(Properties) == 1472);
}

int touch_device() {
  if (!current_device && has_option("no-device-0")) fail("a context was opened on GPU 0");
  return current_device;
}

#define SUCCEEDS(name) int name() { return OK; }
#define GIVES(name, value) int name(int* out) { *out = value; return OK; }

extern "C" {
int cpu_sticky_error;

GIVES(hipGetDeviceCount, DEVICE_COUNT)
GIVES(hipGetDevice, current_device)
GIVES(hipDriverGetVersion, 70051831)
GIVES(hipRuntimeGetVersion, 70051831)
SUCCEEDS(hipGetLastError) SUCCEEDS(hipPeekAtLastError) SUCCEEDS(hipModuleUnload)
SUCCEEDS(__hipRegisterFatBinary) SUCCEEDS(__hipRegisterFunction) SUCCEEDS(__hipUnregisterFatBinary)

// The wheel would take an error here as leave to skip the kernel, and return garbage.
int __hipPushCallConfiguration() { fail("this needs a kernel that the wheel holds as GPU machine code"); }

// As on CUDA, choosing a device opens a context there.
int hipSetDevice(int device) {
  if (device < 0 || device >= DEVICE_COUNT) return NO_DEVICE;
  current_device = device, touch_device();
  return OK;
}
const char* hipGetErrorName(int code) {
  switch (code) {
    case OK: return "hipSuccess";
    case INVALID: return "hipErrorInvalidValue";
    case NO_MEMORY: return "hipErrorOutOfMemory";
    case NO_DEVICE: return "hipErrorInvalidDevice";
    case BAD_IMAGE: return "hipErrorInvalidImage";
    case BAD_HANDLE: return "hipErrorInvalidHandle";
    case ILLEGAL_ADDRESS: return "hipErrorIllegalAddress";
    case NOT_FOUND: return "hipErrorNotFound";
    case UNSUPPORTED: return "hipErrorNotSupported";
    default: return "hipErrorUnknown";
  }
}
const char* hipGetErrorString(int code) { return hipGetErrorName(code); }
int hipGetDevicePropertiesR0600(Properties* out, int device) {
  *out = {"CPU stand-in", {}, CAPACITY, 65536, 65536, warpSize, 1u << 30, 1024, {1024, 1024, 1024},
          {0x7fffffff, 65535, 65535}, 1000000, 65536, 9, 4, {256, 256}, 1, 1, {}};
  return device < DEVICE_COUNT ? OK : NO_DEVICE;
}
int hipDeviceGetAttribute(int* out, int attribute, int) {
  enum { MAJOR = 23, MINOR = 61 };
  *out = attribute == MAJOR ? 9 : 4;
  return attribute == MAJOR || attribute == MINOR ? OK : INVALID;
}

int hipModuleLoadData(void** out, const char* image) {
  // No length is given, but an ELF file ends with its section headers.
  touch_device();
  unsigned long start;
  unsigned short entry[2];
  memcpy(&start, image + 0x28, 8), memcpy(entry, image + 0x3a, 4);
  ssize_t size = start + entry[0] * entry[1];
  // dlopen knows a library by its path, so no path may be used twice.
  std::string path = std::string(getenv("TMPDIR") ?: P_tmpdir) + "/kernel-XXXXXX";
  int file = mkstemp(path.data());
  *out = write(file, image, size) == size ? dlopen(path.c_str(), RTLD_NOW) : nullptr;
  close(file), unlink(path.c_str());
  if (!*out) fprintf(stderr, "cupy_on_cpu: %s\n", dlerror() ?: "cannot write the kernel");
  return *out ? OK : BAD_IMAGE;
}
int hipModuleGetFunction(void** out, void* module, const char* name) {
  static const Kernel nothing{[](void**) {}};
  *out = dlsym(module, (std::string("cpu_entry_") + name).c_str());
  if (has_option(std::string("skip:") + name)) *out = const_cast<Kernel*>(&nothing);
  return *out ? OK : NOT_FOUND;
}
}

// Kernels look for threadIdx in the global scope, and so does the wheel for precompiled.cpp's functions.
__attribute__((constructor)) static void join_global_scope() {
  Dl_info self;
  dladdr(&cpu_sticky_error, &self);
  dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
}
