// Events: each stands for the work that its stream held when it was last recorded.
#include "capture.h"
#include "stream.h"

using namespace standin;

namespace {

Event &find_event(ApiCall &call, CUevent handle) { return call.find(call.state.events, handle, "event"); }

// An event that can be waited for or asked about.
const Event &find_uncaptured(ApiCall &call, CUevent handle) {
  const Event &event = find_event(call, handle);
  check_not_captured(call, event);
  return event;
}

// Forgets the event's last record, and gives the work that marks the next.
Work begin_record(ApiCall &call, Event &event, const Context &context) {
  if (event.context != &context) {
    call.violate(CUDA_ERROR_INVALID_HANDLE, "the event and the stream belong to different contexts");
  }
  event = {event.context, event.flags, {}, nullptr, nullptr, {}};
  Work work;
  if (!(event.flags & CU_EVENT_DISABLE_TIMING)) {
    event.time = std::make_shared<Clock::time_point>();
    work.run = [time = event.time](CUresult) { *time = Clock::now(); };
  }
  return work;
}

float elapsed_ms(ApiCall &call, CUevent start_handle, CUevent end_handle) {
  current_context(call);
  const Event &start = find_uncaptured(call, start_handle);
  const Event &end = find_uncaptured(call, end_handle);
  if (!start.time || !end.time || start.context != end.context) call.fail(CUDA_ERROR_INVALID_HANDLE);
  if (!reached(start.point) || !reached(end.point)) call.fail(CUDA_ERROR_NOT_READY);
  return std::chrono::duration<float, std::milli>(*end.time - *start.time).count();
}

}  // namespace

CUresult cuEventCreate(CUevent *handle, unsigned flags) {
  return entry(__func__, [&](ApiCall &call) {
    Context &context = current_context(call);
    call.require((flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) == 0, "unsupported flags");
    call.out(handle) = call.state.new_handle<CUevent>();
    call.state.events[*handle] = {&context, flags, {}, nullptr, nullptr, {}};
  });
}

CUresult cuEventDestroy(CUevent handle) {
  return entry(__func__, [&](ApiCall &call) {
    current_context(call);
    find_event(call, handle);
    call.state.events.erase(handle);
  });
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
  return entry(__func__, [&](ApiCall &call) {
    auto stream = stream_for_work(call, stream_handle);
    Event &event = find_event(call, handle);
    Work work = begin_record(call, event, *stream->context);
    event.capture = stream->capture;
    event.captured_nodes = stream->captured_nodes;
    if (!event.capture) event.point = submit(stream, std::move(work));
  });
}

CUresult cuCtxRecordEvent(CUcontext context_handle, CUevent handle) {
  return entry(__func__, [&](ApiCall &call) {
    call.require_driver(12050);
    Context &context = live_context(call, context_handle);
    report_error(call, context);
    check_not_capturing(call, context);
    ++call.state.counts["context_wait"];
    Event &event = find_event(call, handle);
    Work work = begin_record(call, event, context);
    event.point = submit_after_all(context, std::move(work));
  });
}

CUresult cuEventQuery(CUevent handle) {
  return entry(__func__, [&](ApiCall &call) {
    const Event &event = find_uncaptured(call, handle);
    report_error(call, *event.context);
    if (!reached(event.point)) call.fail(CUDA_ERROR_NOT_READY);
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return entry(__func__, [&](ApiCall &call) {
    current_context(call);
    const Event &event = find_uncaptured(call, handle);
    if (!(event.flags & CU_EVENT_BLOCKING_SYNC)) ++call.state.counts["spinning_wait"];
    synchronize(call, event.point);
  });
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent handle, unsigned flags) {
  return entry(__func__, [&](ApiCall &call) {
    call.require(flags == 0, "flags must be 0");
    auto stream = stream_for_work(call, stream_handle);
    const Event &event = find_event(call, handle);
    if (stream->capture || event.capture) return wait_in_capture(call, stream, event);
    submit(stream, {Work::MARKER, {event.point}, {}, nullptr});
  });
}

CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent end) {
  return entry(__func__, [&](ApiCall &call) {
    call.require_driver(12080);
    call.out(ms) = elapsed_ms(call, start, end);
  });
}

// cuda.h gives the plain name to the newer entry point; drivers export both.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent end) {
  return entry(__func__, [&](ApiCall &call) { call.out(ms) = elapsed_ms(call, start, end); });
}
