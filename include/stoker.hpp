// Stoker for C++17: one owning class for each object of stoker.h. Errors are thrown as stoker::Error, and ordinary
// outcomes, such as a timeout or a miss, are returned where the result can show them. Later versions add members to
// the ends of its structs, and stoker::detail is not public. A function for each operator is in stoker/ops.hpp,
// which this does not include.
#ifndef STOKER_HPP
#define STOKER_HPP

#include "stoker/arithmetic.hpp"
#include "stoker/array.hpp"
#include "stoker/buckets.hpp"
#include "stoker/buffer.hpp"
#include "stoker/cache.hpp"
#include "stoker/channel.hpp"
#include "stoker/compile.hpp"
#include "stoker/device.hpp"
#include "stoker/flags.hpp"
#include "stoker/group.hpp"
#include "stoker/handle.hpp"
#include "stoker/index.hpp"
#include "stoker/log.hpp"
#include "stoker/model.hpp"
#include "stoker/named_tensors.hpp"
#include "stoker/op.hpp"
#include "stoker/operand.hpp"
#include "stoker/platform.hpp"
#include "stoker/profile.hpp"
#include "stoker/queue.hpp"
#include "stoker/registration.hpp"
#include "stoker/scope.hpp"
#include "stoker/stream.hpp"
#include "stoker/tape.hpp"
#include "stoker/tensor.hpp"
#include "stoker/tune.hpp"
#include "stoker/workers.hpp"

#endif
