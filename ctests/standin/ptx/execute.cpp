// Runs blocks one after another. A block's threads take turns, and each runs until it exits or must wait.
#include <algorithm>
#include <cfenv>
#include <cstring>
#include <deque>
#include <numeric>
#include <random>

#include "machine.h"

namespace ptx {
namespace {

// Visits each number below a count once: upward, downward or in strides, from anywhere.
class Order {
 public:
  Order(uint64_t count, std::minstd_rand &random) : count_(count) {
    auto kind = random() % 4;
    step_ = kind == 0 ? 1 : kind == 1 ? count - 1 : random() % count;
    while (std::gcd(step_, count) != 1) ++step_;
    last_ = kind == 0 ? count - 1 : kind == 1 ? 0 : random() % count;
  }

  uint64_t next() {
    last_ += step_;
    return last_ -= last_ >= count_ ? count_ : 0;
  }

 private:
  uint64_t count_, step_, last_;
};

using Index = std::array<uint64_t, 3>;

Index index_of(uint64_t number, const std::array<uint32_t, 3> &size) {
  if (number < size[0]) return {number, 0, 0};
  return {number % size[0], number / size[0] % size[1], number / size[0] / size[1]};
}

std::string in_words(const Index &index) {
  return "(" + std::to_string(index[0]) + ", " + std::to_string(index[1]) + ", " + std::to_string(index[2]) + ")";
}

class Grid {
 public:
  Grid(const Kernel &kernel, const Launch &launch, const FindMemory &find_memory)
      : code_(*kernel.code),
        launch_(launch),
        memory_{code_, find_memory, code_.variables, std::vector<Range>(code_.access_count)},
        random_(static_cast<uint32_t>(std::mt19937_64(launch.seed)())),
        waiting_(launch.block[0] * launch.block[1] * launch.block[2]) {
    size_t dynamic_offset = (kernel.shared_bytes + 15) / 16 * 16;
    shared_.resize(dynamic_offset + launch.dynamic_shared_bytes);
    for (Variable &variable : memory_.variables) {
      if (variable.dynamic) variable.offset = dynamic_offset, variable.size = launch.dynamic_shared_bytes;
    }
  }

  void run() {
    uint64_t count = uint64_t{launch_.grid[0]} * launch_.grid[1] * launch_.grid[2];
    Order order(count, random_);
    while (count--) {
      block_ = index_of(order.next(), launch_.grid);
      run_block();
    }
  }

 private:
  // A thread that has exited passes its registers on, so a kernel without barriers needs only one set.
  Thread &start(size_t number) {
    if (spare_.empty()) {
      Thread &made = threads_.emplace_back();
      made.registers = code_.registers;
      std::copy_n(launch_.block.begin(), 3, &made.registers[NTID]);
      std::copy_n(launch_.grid.begin(), 3, &made.registers[NCTAID]);
      made.own.resize(code_.thread_bytes);
      made.homes = {const_cast<char *>(launch_.parameters.data()), shared_.data(), made.own.data()};
      made.memory = &memory_;
      spare_.push_back(&made);
    }
    Thread &thread = *spare_.back();
    spare_.pop_back();
    uint64_t *registers = thread.registers.data();
    Index index = index_of(number, launch_.block);
    for (int axis = 0; axis < 3; ++axis) registers[TID + axis] = index[axis], registers[CTAID + axis] = block_[axis];
    registers[LANE] = number % 32;
    registers[WARP] = number / 32;
    std::fill(thread.own.begin(), thread.own.end(), POISON_BYTE);
    thread.next = code_.instructions.data();
    ++live_;
    return thread;
  }

  [[noreturn]] void blame(size_t number, const Instruction *at, Error::Kind kind, const std::string &why) const {
    stop(kind, "line " + std::to_string(at->line) + " of the PTX, block " + in_words(block_) + ", thread " +
                   in_words(index_of(number, launch_.block)) + ": " + why);
  }

  void resume(size_t number, Thread &thread) {
    const Instruction *at = thread.next;
    uint64_t *registers = thread.registers.data();
    try {
      // Separate calls give the host's branch predictor more to go on.
      while ((at = at->run(at, registers, thread)) && (at = at->run(at, registers, thread)) &&
             (at = at->run(at, registers, thread)) && (at = at->run(at, registers, thread))) {
      }
    } catch (const Error &error) {
      blame(number, at, error.kind, error.what);
    }
    waiting_[number] = thread.state == Thread::EXITED ? nullptr : &thread;
    if (thread.state == Thread::EXITED) spare_.push_back(&thread), --live_;
  }

  // Lanes that have exited, or that the block lacks, are not waited for.
  bool meet_in_warp(size_t first, uint32_t mask) {
    WarpExchange exchange{};
    for (size_t lane = 0; lane < 32 && first + lane < waiting_.size(); ++lane) {
      const Thread *other = waiting_[first + lane];
      if (!other || !(mask >> lane & 1)) continue;
      if (other->state != Thread::AT_WARP || other->mask != mask) return false;
      exchange.lanes |= 1u << lane;
      exchange.values[lane] = other->offered;
    }
    for (size_t lane = 0; lane < 32; ++lane) {
      if (!(exchange.lanes >> lane & 1)) continue;
      waiting_[first + lane]->exchange = exchange;
      waiting_[first + lane]->state = Thread::READY;
    }
    return true;
  }

  bool release_warps() {
    bool released = false;
    for (size_t number = 0; number < waiting_.size(); ++number) {
      const Thread *thread = waiting_[number];
      if (thread && thread->state == Thread::AT_WARP) released |= meet_in_warp(number / 32 * 32, thread->mask);
    }
    return released;
  }

  void release_barrier() {
    size_t first = std::find_if(waiting_.begin(), waiting_.end(), std::identity()) - waiting_.begin();
    const Instruction *after = waiting_[first]->next;
    uint32_t count = 0;
    for (size_t number = 0; number < waiting_.size(); ++number) {
      const Thread *other = waiting_[number];
      if (!other || other->state != Thread::AT_BARRIER || other->next != after) {
        std::string instead = !other                            ? "has exited"
                              : other->state == Thread::AT_WARP ? "waits in vain for its warp"
                                                                : "waits at line " + std::to_string(other->next[-1].line);
        blame(first, after - 1, Error::EXECUTION,
              "a divergent barrier: thread " + in_words(index_of(number, launch_.block)) + " " + instead);
      }
      count += other->offered & 1;
    }
    for (Thread *thread : waiting_) thread->state = Thread::READY, thread->barrier_count = count;
  }

  void run_block() {
    std::fill(shared_.begin(), shared_.end(), POISON_BYTE);
    for (bool starting = true;; starting = false) {
      Order order(waiting_.size(), random_);
      for (size_t left = waiting_.size(); left > 0; --left) {
        size_t number = order.next();
        if (starting) resume(number, start(number));
        else if (waiting_[number] && waiting_[number]->state == Thread::READY) resume(number, *waiting_[number]);
      }
      if (live_ == 0) return;
      if (!release_warps()) release_barrier();
    }
  }

  const Code &code_;
  const Launch &launch_;
  Memory memory_;
  std::minstd_rand random_;
  std::vector<char> shared_;
  std::deque<Thread> threads_;
  std::vector<Thread *> spare_;
  // By number within the block; null for a thread that has exited.
  std::vector<Thread *> waiting_;
  size_t live_ = 0;
  Index block_{};
};

}  // namespace

void stop(Error::Kind kind, const std::string &why) { throw Error{kind, why}; }

void run(const Kernel &kernel, const Launch &launch, const FindMemory &find_memory) {
  // A stream's thread inherits the mode of the thread that started it, which may flush subnormals.
  std::fesetenv(FE_DFL_ENV);
  Grid(kernel, launch, find_memory).run();
}

}  // namespace ptx
