// Barriers, shuffles and votes. Each is one step that waits, and one that reads what the scheduler then left.
#include "decode.h"

namespace ptx {
namespace {

template <Thread::State STATE>
const Instruction *wait(const Instruction *i, uint64_t *r, Thread &thread) {
  thread.state = STATE;
  thread.offered = r[i->at[0]];
  thread.mask = from_bits<uint32_t>(r[i->at[1]]);
  thread.next = i + 1;
  if (STATE == Thread::AT_WARP && !(thread.mask >> r[LANE] & 1)) stop(Error::EXECUTION, "its lane is not in the mask");
  return nullptr;
}

void barrier(Decoder &d) {
  d.take("cta"), d.take("aligned");
  if (d.take("sync")) {
    d.source(0, U32);
    return d.emit(wait<Thread::AT_BARRIER>);
  }
  auto op = d.take("red") ? d.take_any({"popc", "and", "or"}) : "";
  if (op.empty()) refuse("unknown kind of barrier");
  d.take_type(), d.source(1, U32);
  Register vote = d.source(2, PRED), count = op == "popc" ? d.result() : d.temporary();
  d.emit(wait<Thread::AT_BARRIER>, {op == "and" ? d.compute([](bool p) { return !p; }, vote) : vote});
  d.emit([](const Instruction *i, uint64_t *r, Thread &thread) { return r[i->at[0]] = thread.barrier_count, i + 1; }, {count});
  if (op == "and") d.emit(Pure([](uint64_t against) { return against == 0; }).run, {d.result(), count});
  if (op == "or") d.emit(Pure([](uint64_t in_favour) { return in_favour != 0; }).run, {d.result(), count});
}

enum Direction : Register { UP, DOWN, BUTTERFLY, INDEX };

const Instruction *shuffle(const Instruction *i, uint64_t *r, Thread &thread) {
  int lane = static_cast<int>(r[LANE]), b = r[i->at[2]] & 31, clamp = r[i->at[3]] & 31, segment = r[i->at[3]] >> 8 & 31;
  int bound = (lane & segment) | (clamp & ~segment);
  Register direction = i->at[4];
  int from = direction == UP          ? lane - b
             : direction == DOWN      ? lane + b
             : direction == BUTTERFLY ? lane ^ b
                                      : (lane & segment) | (b & ~segment);
  bool in_range = direction == UP ? from >= bound : from <= bound;
  if (!in_range) from = lane;
  r[i->at[0]] = thread.exchange.lanes >> from & 1 ? thread.exchange.values[from] : POISON;
  r[i->at[1]] = in_range;
  return i + 1;
}

// Gives the lanes that voted for, and those that voted against.
const Instruction *count_votes(const Instruction *i, uint64_t *r, Thread &thread) {
  uint32_t in_favour = 0;
  for (int lane = 0; lane < 32; ++lane) in_favour |= uint32_t{from_bits<bool>(thread.exchange.values[lane])} << lane;
  r[i->at[0]] = thread.exchange.lanes & in_favour;
  r[i->at[1]] = thread.exchange.lanes & ~in_favour;
  return i + 1;
}

void vote(Decoder &d) {
  auto op = d.take_any({"ballot", "all", "any", "uni"});
  if (op.empty()) refuse("unknown kind of vote");
  d.take_type();
  Register in_favour = d.temporary(), against = d.temporary();
  d.emit(wait<Thread::AT_WARP>, {d.source(1, PRED), d.source(2, U32)});
  d.emit(count_votes, {in_favour, against});
  Pure outcome = [](uint32_t yes, uint32_t) { return yes; };
  if (op == "all") outcome = [](uint32_t, uint32_t no) { return !no; };
  if (op == "any") outcome = [](uint32_t yes, uint32_t) { return yes != 0; };
  if (op == "uni") outcome = [](uint32_t yes, uint32_t no) { return !yes || !no; };
  d.emit(outcome.run, {d.result(), in_favour, against});
}

}  // namespace

bool decode_meeting(Decoder &d) {
  if (d.opcode == "bar" && d.take("warp")) {
    if (!d.take("sync")) return false;
    d.emit(wait<Thread::AT_WARP>, {0, d.source(0, U32)});
  } else if (d.opcode == "bar" || d.opcode == "barrier") {
    barrier(d);
  } else if (d.opcode == "shfl" && d.take("sync")) {
    auto name = d.take_any({"up", "down", "bfly", "idx"});
    if (name.empty()) refuse("unknown kind of shuffle");
    Direction direction = name == "up" ? UP : name == "down" ? DOWN : name == "bfly" ? BUTTERFLY : INDEX;
    auto [value, in_range] = d.result_pair();
    d.emit(wait<Thread::AT_WARP>, {d.source(1, d.take_type()), d.source(4, U32)});
    d.emit(shuffle, {value, in_range, d.source(2, U32), d.source(3, U32), direction});
  } else if (d.opcode == "vote" && d.take("sync")) {
    vote(d);
  } else if (d.opcode == "activemask" && d.take("b32")) {
    // Nothing promises that lanes run together, and here they never do.
    d.emit(Pure([](uint64_t lane) { return uint64_t{1} << lane; }).run, {d.result(), LANE});
  } else {
    return false;
  }
  return true;
}

}  // namespace ptx
