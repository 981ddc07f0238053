// Streams and events. Work runs as late as it may, so a missing wait gives a wrong answer.
#include <chrono>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime.h"

extern "C" {
int PyGILState_Check();
void* PyEval_SaveThread();
void PyEval_RestoreThread(void*);
}

namespace {
struct Event {
  Stream* stream;
  size_t count;
  std::shared_ptr<double> ms;
};

std::mutex queues;
// One piece of work runs at a time. It may be a wait, which runs another stream's.
std::recursive_mutex processor;
auto& streams = *new std::vector<Stream*>;

// Work may call into Python, so no thread may hold the GIL while it waits for the processor.
struct WithoutGil {
  void* state = PyGILState_Check() ? PyEval_SaveThread() : nullptr;
  ~WithoutGil() { if (state) PyEval_RestoreThread(state); }
};

int run_until(Stream* stream, size_t count) {
  WithoutGil released;
  while (stream && __atomic_load_n(&stream->finished, __ATOMIC_ACQUIRE) < count) {
    std::lock_guard running(processor);
    std::unique_lock guard(queues);
    if (stream->finished >= count) break;
    auto work = std::move(stream->pending.front());
    stream->pending.pop_front();
    guard.unlock();
    work();
    __atomic_add_fetch(&stream->finished, 1, __ATOMIC_RELEASE);
  }
  return cpu_sticky_error;
}

size_t added(Stream* stream) {
  std::lock_guard guard(queues);
  return stream ? stream->added : 0;
}
}

int enqueue(Stream* stream, std::function<void()> work) {
  if (cpu_sticky_error) return cpu_sticky_error;
  if (stream) {
    std::lock_guard guard(queues);
    stream->pending.push_back(std::move(work)), ++stream->added;
    return OK;
  }
  touch_device();
  if (has_option("no-null-stream")) fail("work on the null stream would wait for every other");
  WithoutGil released;
  std::lock_guard running(processor);
  work();
  return cpu_sticky_error;
}

int drain(Stream* stream, size_t left) {
  size_t count = added(stream);
  return run_until(stream, count > left ? count - left : 0);
}

int drain_all() {
  for (auto stream : (std::lock_guard(queues), std::vector(streams))) drain(stream);
  return cpu_sticky_error;
}

extern "C" {
int hipStreamCreate(Stream** out) {
  std::lock_guard guard(queues);
  streams.push_back(*out = new Stream{touch_device()});
  return OK;
}
int hipStreamCreateWithFlags(Stream** out) { return hipStreamCreate(out); }
int hipStreamCreateWithPriority(Stream** out) { return hipStreamCreate(out); }
// Events and memory may still name it.
int hipStreamDestroy(Stream*) { return OK; }
int hipStreamIsCapturing(Stream*, int* out) { *out = 0; return OK; }
int hipStreamSynchronize(Stream* stream) { return drain(stream); }
int hipStreamQuery(Stream* stream) { return drain(stream); }
int hipDeviceSynchronize() { return touch_device(), drain_all(); }
int hipLaunchHostFunc(Stream* stream, void (*function)(void*), void* data) {
  return enqueue(stream, [=] { function(data); });
}

int hipEventCreate(Event** out) { *out = new Event(), touch_device(); return OK; }
int hipEventCreateWithFlags(Event** out) { return hipEventCreate(out); }
int hipEventDestroy(Event* event) { delete event; return OK; }
int hipEventRecord(Event* event, Stream* stream) {
  auto ms = std::make_shared<double>();
  int status = enqueue(stream, [ms] {
    *ms = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count();
  });
  *event = {stream, added(stream), ms};
  return status;
}
int hipEventSynchronize(Event* event) { return run_until(event->stream, event->count); }
int hipEventQuery(Event* event) { return hipEventSynchronize(event); }
int hipStreamWaitEvent(Stream* stream, Event* event) {
  return enqueue(stream, [last = *event] { run_until(last.stream, last.count); });
}
int hipEventElapsedTime(float* out, Event* start, Event* end) { *out = *end->ms - *start->ms; return OK; }
}
