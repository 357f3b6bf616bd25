// Streams: each is a thread that does its work in order, after random delays.
#pragma once

#include "context.h"

namespace standin {

// The stream that a handle means in the current context.
std::shared_ptr<Stream> resolve(ApiCall &call, CUstream handle);

// The stream on which to queue work. It must belong to the current context, which also gives the special handles
// their meaning.
std::shared_ptr<Stream> stream_for_work(ApiCall &call, CUstream handle);

// Queues work, ordered with the legacy stream as CUDA orders it, and returns the point of its end. On a stream
// that captures, it goes into the graph instead.
Point submit(const std::shared_ptr<Stream> &stream, Work work);

// Queues work that comes after all of the context's so far, and holds back none.
Point submit_after_all(Context &context, Work work);

bool reached(const Point &point);

// Waits for the point, and fails the call if its context broke.
void synchronize(ApiCall &call, Point point);

// Counts a wait, if the context's flags would make a real driver spin in it.
void count_spin(const Context &context);

// Waits for all the work queued in the context so far.
void synchronize(ApiCall &call, Context &context);

// Under STANDIN_BLOCKING, waits for the current context's work, as a real driver may.
void synchronize_implicitly(ApiCall &call);

// Lets the stream's thread end once its work has.
void retire(const std::shared_ptr<Stream> &stream);

}  // namespace standin
