// Stream capture, by the rules of cuda.h and of the Programming Guide's "Creating a Graph Using Stream Capture".
//
// A call that breaks one is a violation, and invalidates the captures that it conflicts with.
#pragma once

#include "call.h"

namespace standin {

// Refuses a "potentially unsafe" entry point if this thread's mode forbids it while the present captures last.
void check_against_captures(ApiCall &call, const std::string &function);

// Refuses to wait for, or record, all of a context's work while any of its streams captures.
void check_not_capturing(ApiCall &call, const Context &context);

// Refuses to wait for, ask about or destroy a stream that captures.
void check_not_capturing(ApiCall &call, const std::shared_ptr<Stream> &stream);

// Refuses to wait for, ask about or time an event that was last recorded in a capture.
void check_not_captured(ApiCall &call, const Event &event);

// Refuses the legacy stream while a blocking one captures, and a stream whose capture is invalid.
void check_takes_work(ApiCall &call, const std::shared_ptr<Stream> &stream);

// Adds work to the graph of a stream that captures.
void add_node(Stream &stream, Work work);

// Makes a stream wait for an event, where the stream captures or the event was captured.
void wait_in_capture(ApiCall &call, const std::shared_ptr<Stream> &stream, const Event &event);

}  // namespace standin
