// Contexts, and each thread's stack of them.
#pragma once

#include "call.h"

namespace standin {

// The calling thread's context. Having none is a violation; a broken one fails the call with its error.
Context &current_context(ApiCall &call);

// Whether the thread has a context, for the calls that a program may use to find that out.
bool has_current_context();

Context &live_context(ApiCall &call, CUcontext handle);

CUcontext handle_of(const Context &context);

// Fails the call if the context is broken.
void report_error(ApiCall &call, const Context &context);

// Stops a context's work for good, as a kernel's illegal access does. Waits for the work that is running.
void break_context(Lock &lock, Context &context, CUresult error);

void break_current_context(ApiCall &call, CUresult error);

}  // namespace standin
