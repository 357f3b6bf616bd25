#include "stream.h"

#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>

#include <algorithm>
#include <random>
#include <utility>

#include "capture.h"

namespace standin {
namespace {

constexpr int GREATEST_PRIORITY = -5;

bool is_special(CUstream handle) { return !handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD; }

std::shared_ptr<Stream> make_stream(Context &context, unsigned flags, int priority) {
  auto stream = std::make_shared<Stream>();
  stream->context = &context;
  stream->flags = flags;
  stream->priority = std::clamp(priority, GREATEST_PRIORITY, 0);
  stream->seed = state().settings.seed << 20 ^ state().streams_made++;
  context.streams.insert(stream);
  return stream;
}

Context &context_of(ApiCall &call, CUstream handle) {
  if (!is_special(handle)) return *call.find(call.state.streams, handle, "stream")->context;
  if (!has_current_context()) call.fail(CUDA_ERROR_INVALID_CONTEXT);
  return current_context(call);
}

Point tail(const std::shared_ptr<Stream> &stream) { return {stream, stream->submitted}; }

std::vector<Point> tails(const Context &context) {
  std::vector<Point> points;
  for (auto &stream : context.streams) points.push_back(tail(stream));
  return points;
}

void wait(Lock &lock, const Point &point) {
  if (!reached(point)) point.stream->progressed.wait(lock, [&] { return reached(point); });
}

// Half of all work starts at once, so that each side of a race sometimes wins.
void dawdle(Lock &lock, std::mt19937_64 &random) {
  uint64_t limit = state().settings.max_delay_us;
  if (limit == 0 || random() % 2 == 0) return;
  lock.unlock();
  std::this_thread::sleep_for(std::chrono::microseconds(random() % limit + 1));
  lock.lock();
}

void run_unlocked(Lock &lock, const Work &work, CUresult error) {
  if (!work.run) return;
  lock.unlock();
  in_host_function = work.kind == Work::HOST;
  work.run(error);
  in_host_function = false;
  lock.lock();
}

void perform(Lock &lock, Context &context, const Work &work) {
  State &state = standin::state();
  if (work.kind != Work::DEVICE) {
    state.changed.wait(lock, [&] { return !context.stopped || context.error != CUDA_SUCCESS; });
    const bool takes_turn = work.kind == Work::HOST && state.settings.blocking;
    if (takes_turn) state.changed.wait(lock, [&] { return !std::exchange(state.runs_host_function, true); });
    run_unlocked(lock, work, context.error);
    if (takes_turn) state.runs_host_function = false, state.changed.notify_all();
    return;
  }
  state.changed.wait(lock, [&] { return !state.settings.paused || context.stopped; });
  if (context.stopped) {
    // Whoever waits for this work must not see it end before the error shows.
    state.changed.wait(lock, [&] { return context.error != CUDA_SUCCESS; });
  } else {
    ++context.running_device_work;
    run_unlocked(lock, work, CUDA_SUCCESS);
    if (--context.running_device_work == 0 && context.stopped) state.changed.notify_all();
  }
  --context.queued_device_work;
}

void serve(const std::shared_ptr<Stream> &stream) {
  pthread_setname_np(pthread_self(), "standin-stream");
  // The default slack would add 50 us to every delay.
  prctl(PR_SET_TIMERSLACK, 1000);
  std::mt19937_64 random(stream->seed);
  Lock lock(state().mutex);
  for (;;) {
    stream->has_work.wait(lock, [&] { return !stream->pending.empty() || stream->destroyed; });
    if (stream->pending.empty()) break;
    Work work = std::move(stream->pending.front());
    stream->pending.pop_front();
    for (const Point &point : work.after) wait(lock, point);
    if (work.kind != Work::MARKER) dawdle(lock, random);
    perform(lock, *stream->context, work);
    for (auto &resource : work.uses) --resource->uses;
    if (work.kind != Work::MARKER) ++state().counts[work.kind == Work::HOST ? "host_function" : "device_work"];
    ++stream->finished;
    stream->progressed.notify_all();
  }
  stream->context->streams.erase(stream);
}

// The thread inherits a full signal mask, so that it never takes the host's signals.
void start(const std::shared_ptr<Stream> &stream) {
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  std::thread(serve, stream).detach();
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  stream->started = true;
}

void create(ApiCall &call, CUstream &handle, unsigned flags, int priority) {
  call.require(flags <= CU_STREAM_NON_BLOCKING, "unknown flags");
  auto stream = make_stream(current_context(call), flags, priority);
  handle = call.state.new_handle<CUstream>();
  call.state.streams[handle] = stream;
}

// What new work on the stream must wait for, besides the stream's own.
std::vector<Point> implicit_waits(const std::shared_ptr<Stream> &stream) {
  Context &context = *stream->context;
  std::vector<Point> points;
  if (stream == context.legacy) {
    for (auto &other : context.streams) {
      if (other != stream && other->flags != CU_STREAM_NON_BLOCKING) points.push_back(tail(other));
    }
  } else if (stream->flags != CU_STREAM_NON_BLOCKING && context.legacy) {
    points.push_back(tail(context.legacy));
  }
  return points;
}

// The points that must be reached before the stream counts as idle.
std::vector<Point> outstanding(const std::shared_ptr<Stream> &stream) {
  auto points = stream == stream->context->legacy ? implicit_waits(stream) : std::vector<Point>();
  points.push_back(tail(stream));
  return points;
}

}  // namespace

std::shared_ptr<Stream> resolve(ApiCall &call, CUstream handle) {
  Context &context = current_context(call);
  if (!is_special(handle)) return call.find(call.state.streams, handle, "stream");
  auto &stream = handle == CU_STREAM_PER_THREAD ? context.per_thread[std::this_thread::get_id()] : context.legacy;
  if (!stream) stream = make_stream(context, CU_STREAM_DEFAULT, 0);
  return stream;
}

Point submit_after_all(Context &context, Work work) {
  work.after = tails(context);
  auto stream = make_stream(context, CU_STREAM_NON_BLOCKING, 0);
  Point end = submit(stream, std::move(work));
  retire(stream);
  return end;
}

std::shared_ptr<Stream> stream_for_work(ApiCall &call, CUstream handle) {
  auto stream = resolve(call, handle);
  if (stream->context != &current_context(call)) {
    call.violate(CUDA_ERROR_INVALID_HANDLE, "the stream belongs to another context than the current one");
  }
  check_takes_work(call, stream);
  return stream;
}

Point submit(const std::shared_ptr<Stream> &stream, Work work) {
  if (stream->capture) return add_node(*stream, std::move(work)), Point{};
  for (Point &point : implicit_waits(stream)) work.after.push_back(std::move(point));
  for (auto &resource : work.uses) ++resource->uses;
  if (work.kind == Work::DEVICE) ++stream->context->queued_device_work;
  stream->pending.push_back(std::move(work));
  ++stream->submitted;
  if (!stream->started) start(stream);
  stream->has_work.notify_one();
  return tail(stream);
}

bool reached(const Point &point) { return !point.stream || point.stream->finished >= point.count; }

void synchronize(ApiCall &call, Point point) {
  wait(call.lock, point);
  if (point.stream) report_error(call, *point.stream->context);
}

void count_spin(const Context &context) {
  state().counts["spinning_wait"] += (context.flags & CU_CTX_SCHED_MASK) != CU_CTX_SCHED_BLOCKING_SYNC;
}

void synchronize(ApiCall &call, Context &context) {
  for (const Point &point : tails(context)) wait(call.lock, point);
}

void synchronize_implicitly(ApiCall &call) {
  if (call.state.settings.blocking && !call.state.settings.paused) synchronize(call, current_context(call));
}

void retire(const std::shared_ptr<Stream> &stream) {
  stream->destroyed = true;
  stream->has_work.notify_one();
  if (!stream->started) stream->context->streams.erase(stream);
}

}  // namespace standin

using namespace standin;

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
  return entry(__func__, [&](ApiCall &call) {
    current_context(call);
    if (least) *least = 0;
    if (greatest) *greatest = GREATEST_PRIORITY;
  });
}

CUresult cuStreamCreate(CUstream *handle, unsigned flags) {
  return entry(__func__, [&](ApiCall &call) { create(call, call.out(handle), flags, 0); });
}

CUresult cuStreamCreateWithPriority(CUstream *handle, unsigned flags, int priority) {
  return entry(__func__, [&](ApiCall &call) { create(call, call.out(handle), flags, priority); });
}

CUresult cuStreamDestroy(CUstream handle) {
  return entry(__func__, [&](ApiCall &call) {
    current_context(call);
    auto stream = call.find(call.state.streams, handle, "stream");
    check_not_capturing(call, stream);
    retire(stream);
    call.state.streams.erase(handle);
  });
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *context) {
  return entry(__func__, [&](ApiCall &call) { call.out(context) = handle_of(context_of(call, handle)); });
}

CUresult cuStreamGetDevice(CUstream handle, CUdevice *device) {
  return entry(__func__, [&](ApiCall &call) {
    call.require_driver(12080);
    call.out(device) = context_of(call, handle).device;
  });
}

CUresult cuStreamGetFlags(CUstream handle, unsigned *flags) {
  return entry(__func__, [&](ApiCall &call) { call.out(flags) = resolve(call, handle)->flags; });
}

CUresult cuStreamGetPriority(CUstream handle, int *priority) {
  return entry(__func__, [&](ApiCall &call) { call.out(priority) = resolve(call, handle)->priority; });
}

CUresult cuStreamQuery(CUstream handle) {
  return entry(__func__, [&](ApiCall &call) {
    auto stream = resolve(call, handle);
    report_error(call, *stream->context);
    check_not_capturing(call, stream);
    auto points = outstanding(stream);
    if (!std::all_of(points.begin(), points.end(), reached)) call.fail(CUDA_ERROR_NOT_READY);
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return entry(__func__, [&](ApiCall &call) {
    auto stream = resolve(call, handle);
    check_not_capturing(call, stream);
    count_spin(*stream->context);
    for (const Point &point : outstanding(stream)) synchronize(call, point);
  });
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void *user) {
  return entry(__func__, [&](ApiCall &call) {
    call.require(function, "the function is NULL");
    auto run = [=](CUresult error) {
      if (error == CUDA_SUCCESS) function(user);
    };
    submit(stream_for_work(call, handle), {Work::HOST, {}, {}, run});
  });
}

CUresult cuStreamAddCallback(CUstream handle, CUstreamCallback callback, void *user, unsigned flags) {
  return entry(__func__, [&](ApiCall &call) {
    call.require(callback && flags == 0, "the callback is NULL, or flags are not 0");
    check_not_capturing(call, resolve(call, handle));
    submit(stream_for_work(call, handle), {Work::HOST, {}, {}, [=](CUresult error) { callback(handle, error, user); }});
  });
}
