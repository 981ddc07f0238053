// What the parts of the runtime share.
#pragma once
#include <deque>
#include <functional>
#include <string>

enum {
  OK = 0, INVALID = 1, NO_MEMORY = 2, NO_DEVICE = 101, BAD_IMAGE = 200, BAD_HANDLE = 400, NOT_FOUND = 500,
  ILLEGAL_ADDRESS = 700, UNSUPPORTED = 801
};
constexpr size_t CAPACITY = size_t(8) << 30;

struct Stream {
  int device;
  std::deque<std::function<void()>> pending;
  size_t added = 0, finished = 0;
};

// Once set, the error that every call returns.
extern "C" int cpu_sticky_error;
[[noreturn]] void fail(const char* why);
// Says whether the variable CUPY_ON_CPU has this word.
bool has_option(const std::string& word);
// Returns the thread's device. On a GPU, this would have opened a context there.
int touch_device();
// Work waits in its stream until something waits for it. The null stream runs it at once.
int enqueue(Stream* stream, std::function<void()> work);
// Runs all but the last `left` pieces of a stream's work.
int drain(Stream* stream, size_t left = 0);
int drain_all();
