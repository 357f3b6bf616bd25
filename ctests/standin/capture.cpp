#include "capture.h"

#include <algorithm>
#include <utility>

#include "stream.h"

namespace standin {
namespace {

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

// cuda.h does not list its "potentially unsafe" calls. These are the ones that allocate, free, wait or poll.
const std::set<std::string> &unsafe_calls() {
  static auto &names = *new std::set<std::string>{
      "cuMemAlloc",          "cuMemFree",           "cuMemAllocHost", "cuMemHostAlloc",     "cuMemFreeHost",
      "cuMemHostRegister",   "cuMemHostUnregister", "cuEventQuery",   "cuEventSynchronize", "cuStreamQuery",
      "cuStreamSynchronize", "cuModuleLoadData",    "cuModuleUnload", "cublasCreate"};
  return names;
}

bool restricts_this_thread(const Capture &capture) {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
  if (capture.thread == std::this_thread::get_id()) return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
  return thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

// Whether using the stream would use one of the capture's, as the legacy stream does every blocking one.
bool is_implicitly_in(const Capture &capture, const std::shared_ptr<Stream> &stream) {
  auto blocks = [&](auto &member) { return member->context == stream->context && member->flags != CU_STREAM_NON_BLOCKING; };
  return stream == stream->context->legacy && std::any_of(capture.streams.begin(), capture.streams.end(), blocks);
}

template <class Conflicts>
void refuse_if(ApiCall &call, Conflicts conflicts, CUresult code, const std::string &why) {
  bool any = false;
  for (auto &capture : call.state.captures) {
    if (conflicts(*capture)) any = capture->invalidated = true;
  }
  if (any) call.violate(code, "the call would invalidate a stream capture: " + why);
}

void refuse(ApiCall &call, const std::shared_ptr<Capture> &capture, CUresult code, const std::string &why) {
  refuse_if(call, [&](const Capture &other) { return &other == capture.get(); }, code, why);
}

CUstreamCaptureStatus status_of(ApiCall &call, const std::shared_ptr<Stream> &stream) {
  for (auto &capture : call.state.captures) {
    if (is_implicitly_in(*capture, stream)) call.fail(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  }
  if (!stream->capture) return CU_STREAM_CAPTURE_STATUS_NONE;
  return stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

void describe(ApiCall &call, CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph) {
  auto stream = resolve(call, handle);
  call.out(status) = status_of(call, stream);
  if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
  if (id) *id = stream->capture->id;
  if (graph) *graph = stream->capture->graph;
}

}  // namespace

void check_against_captures(ApiCall &call, const std::string &function) {
  if (call.state.captures.empty() || !unsafe_calls().count(function)) return;
  refuse_if(call, restricts_this_thread, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "this thread's mode forbids it");
}

void check_not_capturing(ApiCall &call, const Context &context) {
  auto is_within = [&](const Capture &capture) {
    auto &streams = capture.streams;
    return std::any_of(streams.begin(), streams.end(), [&](auto &stream) { return stream->context == &context; });
  };
  refuse_if(call, is_within, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a stream of the context captures");
}

void check_not_capturing(ApiCall &call, const std::shared_ptr<Stream> &stream) {
  refuse(call, stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream captures");
  check_takes_work(call, stream);
}

void check_not_captured(ApiCall &call, const Event &event) {
  if (!event.capture) return;
  refuse(call, event.capture, CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded in it");
  // With that capture over, nothing is invalidated.
  call.fail(CUDA_ERROR_CAPTURED_EVENT);
}

void check_takes_work(ApiCall &call, const std::shared_ptr<Stream> &stream) {
  refuse_if(call, [&](const Capture &capture) { return is_implicitly_in(capture, stream); },
            CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream is used while a blocking stream captures");
  if (stream->capture && stream->capture->invalidated) call.fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

void add_node(Stream &stream, Work work) {
  auto &nodes = state().graphs[stream.capture->graph].nodes;
  stream.captured_nodes.insert(nodes.size());
  nodes.push_back(std::move(work));
}

void wait_in_capture(ApiCall &call, const std::shared_ptr<Stream> &stream, const Event &event) {
  auto &capture = event.capture;
  if (!capture) {
    if (event.point.stream) refuse(call, stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "the event is outside it");
    return;
  }
  if (!call.state.captures.count(capture)) check_not_captured(call, event);
  if (capture->invalidated) call.fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  if (stream == stream->context->legacy) {
    refuse(call, capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream cannot join it");
  }
  if (stream->capture && stream->capture != capture) {
    capture->invalidated = true;
    refuse(call, stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE, "the event is of another capture");
  }
  stream->capture = capture;
  capture->streams.insert(stream);
  stream->captured_nodes.insert(event.captured_nodes.begin(), event.captured_nodes.end());
}

}  // namespace standin

using namespace standin;

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  return entry(__func__, [&](ApiCall &call) { std::swap(call.out(mode), thread_mode); });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return entry(__func__, [&](ApiCall &call) {
    auto stream = stream_for_work(call, handle);
    if (stream == stream->context->legacy) {
      call.violate(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot capture");
    }
    if (stream->capture) call.violate(CUDA_ERROR_ILLEGAL_STATE, "the stream captures already");
    State &state = call.state;
    Capture capture{state.next_id++, std::this_thread::get_id(), mode, state.new_handle<CUgraph>(), stream.get(), {stream}};
    state.graphs[capture.graph];
    state.captures.insert(stream->capture = std::make_shared<Capture>(capture));
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status) {
  return entry(__func__, [&](ApiCall &call) { describe(call, handle, status, nullptr, nullptr); });
}

extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id,
                                              CUgraph *graph, const CUgraphNode **nodes, size_t *count) {
  return entry(__func__, [&](ApiCall &call) {
    call.require_driver(11030);
    call.require(!nodes && !count, "the stand-in's nodes have no handles");
    describe(call, handle, status, id, graph);
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph) {
  return entry(__func__, [&](ApiCall &call) {
    auto origin = resolve(call, handle);
    auto capture = origin->capture;
    call.out(graph) = nullptr;
    if (!capture) call.violate(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    if (capture->origin != origin.get()) refuse(call, capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "it began elsewhere");
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != std::this_thread::get_id()) {
      refuse(call, capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began it");
    }
    const bool joined = origin->captured_nodes.size() == call.state.graphs[capture->graph].nodes.size();
    for (auto &stream : std::exchange(capture->streams, {})) stream->capture.reset(), stream->captured_nodes.clear();
    call.state.captures.erase(capture);
    if (capture->invalidated || !joined) call.state.graphs.erase(capture->graph);
    if (capture->invalidated) call.fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    if (!joined) call.violate(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "a stream's captured work was not joined to this one");
    *graph = capture->graph;
  });
}
