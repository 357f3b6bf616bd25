// What the tests of the interpreter on accelerators share.
#pragma once

#include <atomic>
#include <fstream>
#include <functional>
#include <iterator>
#include <memory>
#include <numeric>
#include <stoker.hpp>
#include <thread>
#include <vector>

#include "check.h"

// Only a broken test waits this long.
constexpr int64_t WAIT = 100000;

using Shape = std::vector<int64_t>;
using Floats = std::vector<float>;

inline size_t count_of(const Shape &shape) {
  return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies());
}

inline Floats ramp(size_t count, float first = 0, float step = 1) {
  Floats values(count);
  for (size_t i = 0; i < count; i++) values[i] = first + step * static_cast<float>(i);
  return values;
}

template <class T> stoker_array array_of(const std::vector<T> &values, const Shape &shape) {
  uint32_t dtype = std::is_same_v<T, float>    ? STOKER_DTYPE_FLOAT32
                   : std::is_same_v<T, double> ? STOKER_DTYPE_FLOAT64
                                               : STOKER_DTYPE_INT64;
  const auto rank = static_cast<uint32_t>(shape.size());
  return {const_cast<T *>(values.data()), values.size() * sizeof(T), shape.data(), rank, dtype};
}

// A tensor's handle, which its last copy releases.
class Value {
 public:
  Value() = default;

  template <class Make> static Value made(Make make) {
    stoker_tensor raw = 0;
    CHECK_OK(make(&raw));
    Value value;
    value.handle_ = std::make_shared<stoker::Handle>(raw);
    return value;
  }

  stoker_tensor get() const { return handle_->get(); }

  stoker_tensor_properties properties() const {
    stoker_tensor_properties found{};
    found.struct_size = sizeof found;
    CHECK_OK(stoker_tensor_get_properties(get(), &found));
    return found;
  }

  std::string device() const { return properties().device.name; }

  Shape shape() const {
    stoker_tensor_properties found = properties();
    return {found.shape, found.shape + found.rank};
  }

  Value to(const char *device) const {
    return made([&](stoker_tensor *moved) { return stoker_tensor_to_device(get(), device, moved); });
  }

  stoker_status wait() const {
    stoker_array host;
    return stoker_tensor_value(get(), WAIT, &host);
  }

  template <class T = float> std::vector<T> read() const {
    stoker_array host;
    CHECK_OK(stoker_tensor_value(get(), WAIT, &host));
    return {static_cast<T *>(host.data), static_cast<T *>(host.data) + host.size / sizeof(T)};
  }

 private:
  std::shared_ptr<stoker::Handle> handle_;
};

class Interpreter : public stoker::Handle {
 public:
  explicit Interpreter(const char *device, stoker_stream stream = 0) {
    stoker_channel_options options{};
    options.struct_size = sizeof options, options.stream = stream;
    CHECK_OK(stoker_channel_create(device, &options, &handle_));
  }

  template <class T> Value put(const std::vector<T> &values, const Shape &shape) const {
    stoker_array host = array_of(values, shape);
    return Value::made([&](stoker_tensor *tensor) { return stoker_tensor_put(get(), &host, tensor); });
  }

  template <class T> Value put(const std::vector<T> &values) const {
    return put(values, {static_cast<int64_t>(values.size())});
  }

  stoker_status attempt(const char *type, const std::vector<Value> &inputs, const char *attributes,
                        stoker_tensor *output) const {
    stoker_op op;
    CHECK_OK(stoker_op_create(type, attributes, &op));
    stoker::Handle owner(op);
    std::vector<stoker_tensor> raw;
    for (const Value &input : inputs) raw.push_back(input.get());
    return stoker_op_apply(get(), op, raw.data(), raw.size(), output, 1);
  }

  Value operator()(const char *type, const std::vector<Value> &inputs, const char *attributes = nullptr) const {
    return Value::made([&](stoker_tensor *output) { return attempt(type, inputs, attributes, output); });
  }

  void sync() const { CHECK_OK(stoker_channel_sync(get(), WAIT)); }

  // One of the numbers that describe the channel.
  long long count(const std::string &name) const {
    std::string json = describe(), key = '"' + name + "\":";
    CHECK_CONTAINS(json.c_str(), key.c_str());
    return atoll(json.c_str() + json.find(key) + key.size());
  }
};

// While it lives, it blocks a channel's worker in a release callback. The worker then sees all the operators that were
// applied meanwhile at once, and can fuse them.
class Pause {
 public:
  explicit Pause(const Interpreter &run) {
    static const Floats zeros(1 << 16);
    const Shape shape{1 << 16};
    const stoker_array borrowed = array_of(zeros, shape);
    auto borrow = [&](stoker_tensor *made) { return stoker_tensor_borrow(run.get(), "cpu0", &borrowed, hold, this, made); };
    // If the operator ends before the handle is released, the callback comes on this thread.
    while (stage_ != Stage::blocked) {
      stage_ = Stage::waiting;
      run("Tanh", {Value::made(borrow)});
      while (stage_ == Stage::waiting) std::this_thread::yield();
    }
  }

  ~Pause() {
    stage_ = Stage::resumed;
    while (stage_ != Stage::finished) std::this_thread::yield();
  }

 private:
  enum class Stage { waiting, blocked, resumed, finished };

  static void hold(void *user) {
    Pause &pause = *static_cast<Pause *>(user);
    if (std::this_thread::get_id() != pause.owner_) {
      for (pause.stage_ = Stage::blocked; pause.stage_ == Stage::blocked;) usleep(50);
    }
    pause.stage_ = Stage::finished;
  }

  std::atomic<Stage> stage_{Stage::waiting};
  const std::thread::id owner_ = std::this_thread::get_id();
};

inline size_t occurrences(const std::string &text, const std::string &part) {
  size_t found = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) found++;
  return found;
}

// The profiler's trace of some work.
inline std::string trace_of(const std::function<void()> &work) {
  const std::string path = check_folder() + std::string("/trace.json");
  stoker::profile::start();
  work();
  stoker::profile::stop().save(path);
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

// Runs some work in a process that ends as a program does, and gives its status. No driver may have started yet.
inline int status_of(const std::function<void()> &work) {
  fflush(nullptr);
  pid_t child = fork();
  CHECK(child >= 0);
  if (child == 0) work(), exit(0);
  int status = -1;
  CHECK_EQ(waitpid(child, &status, 0), child);
  return status;
}
