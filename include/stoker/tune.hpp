// Timed calls in a worker process, and choosing the fastest candidate once.
#ifndef STOKER_TUNE_HPP
#define STOKER_TUNE_HPP

#include <functional>
#include <list>

#include "compile.hpp"

namespace stoker {

/// As stoker_timed_call. An empty field selects the default.
struct TimedCall {
  /// A Module's handle. The caller still owns it.
  stoker_module module = 0;
  std::string library{};
  std::string function{};
  std::string setup{};
  std::string input{};
  std::optional<Timeout> limit{};
};

namespace detail {

/// The result points into `call`, which must outlive it.
inline stoker_timed_call raw_call(const TimedCall &call) noexcept {
  stoker_timed_call raw{};
  raw.struct_size = sizeof raw;
  raw.module = call.module, raw.library = null_if_empty(call.library);
  raw.function = call.function.c_str(), raw.setup = null_if_empty(call.setup);
  raw.input = call.input.data(), raw.input_size = call.input.size();
  raw.limit_ms = limit_ms(call.limit);
  return raw;
}

/// A tuning's callback returns only a status, so the text of what it throws goes to the log.
template <class Body>
stoker_status judging(const std::string &candidate, Body body) noexcept {
  return catching(body, [&](const char *message) {
    catching([&] {
      const std::string text = "a callback threw for the candidate \"" + candidate + "\": " + message;
      stoker_log_write(STOKER_LOG_WARN, "stoker::tune", nullptr, 0, text.c_str());
    });
  });
}

}  // namespace detail

/// As stoker_timed_result.
struct [[nodiscard]] TimedResult {
  /// One of STOKER_TIMED_*.
  uint32_t outcome;
  int32_t code;
  std::chrono::nanoseconds time;
  std::string output;
  std::string message;
};

/// Makes timed calls in a worker process.
class Runner : public Handle {
 public:
  /// An empty command uses this program if it has called `Runner::main`, and otherwise the stoker command.
  explicit Runner(const std::vector<std::string> &command = {}, std::optional<Timeout> start_limit = {}) {
    std::vector<const char *> words = detail::pointers(command);
    stoker_runner_options options{sizeof options, words.data(), words.size(), detail::limit_ms(start_limit)};
    require(stoker_runner_create(&options, &handle_));
  }

  TimedResult call(const TimedCall &call) const {
    stoker_timed_call raw = detail::raw_call(call);
    stoker_timed_result result{};
    result.struct_size = sizeof result;
    stoker_handle hold = 0;
    require(stoker_runner_call(handle_, &raw, &result, &hold));
    Handle owner(hold);
    std::string_view output(static_cast<const char *>(result.output), result.output_size);
    return {result.outcome, result.code, std::chrono::nanoseconds(result.nanoseconds), std::string(output),
            result.message};
  }

  /// Registers a function from bytes to bytes. Call it before `Runner::main`. If the function throws, its call fails
  /// with the code 1 and the exception's text.
  static void register_function(const std::string &name, std::function<std::string(std::string_view)> function) {
    auto owned = std::make_unique<Registered>(Registered{std::move(function), {}});
    require(stoker_runner_register(name.c_str(), Registered::run, owned.get()));
    static_cast<void>(owned.release());
  }

  /// Call this early in the program's own `main`. In a worker it never returns.
  static void main() { require(stoker_runner_main()); }

 private:
  struct Registered {
    std::function<std::string(std::string_view)> function;
    std::string result;

    static int32_t run(void *user, const void *input, size_t size, const void **output, size_t *output_size) noexcept {
      Registered &self = *static_cast<Registered *>(user);
      const stoker_status status =
          detail::catching([&] { self.result = self.function({static_cast<const char *>(input), size}); },
                           [&](const char *message) { self.result = message; });
      *output = self.result.data(), *output_size = self.result.size();
      return status != STOKER_OK;
    }
  };
};

/// As stoker_tune_candidate.
struct TuneCandidate {
  std::string name{};
  std::optional<TimedCall> call{};
  std::optional<CompileOptions> compile{};
};

/// As stoker_tune_options. If a callback throws, the candidate is rejected and the text is logged. An Error with
/// STOKER_CLOSED cancels the tuning instead.
struct TuneOptions {
  std::string key{};
  std::vector<TuneCandidate> candidates{};
  std::string device{};
  /// The handles of a Cache and a Runner. The caller still owns them.
  stoker_cache cache = 0;
  stoker_runner runner = 0;
  /// Runs a candidate once. It returns its own timing, or zero to have the whole call timed.
  std::function<std::chrono::nanoseconds(size_t candidate)> measure{};
  std::function<bool(size_t candidate, std::string_view output)> check{};
  size_t repeats = 0;
};

/// A tuning's result. `describe` has each candidate's time.
struct Tuned : Handle {
  Tuned(stoker_handle report, size_t winner) noexcept : Handle(report), winner(winner) {}
  size_t winner;
};

/// Finds the fastest candidate: see stoker_tune. Returns std::nullopt if `timeout` passes while another caller tunes.
[[nodiscard]] inline std::optional<Tuned> tune(const TuneOptions &given, Timeout timeout = forever) {
  std::list<stoker_timed_call> calls;
  std::list<detail::RawCompileOptions> requests;
  std::vector<stoker_tune_candidate> candidates;
  for (const auto &[name, call, compile] : given.candidates) {
    candidates.push_back({sizeof(stoker_tune_candidate), name.c_str(),
                          call ? &calls.emplace_back(detail::raw_call(*call)) : nullptr,
                          compile ? &requests.emplace_back(*compile).raw : nullptr});
  }
  stoker_tune_measure_fn measure = [](void *user, size_t candidate, uint64_t *nanoseconds) noexcept {
    const TuneOptions &options = *static_cast<const TuneOptions *>(user);
    return detail::judging(options.candidates[candidate].name,
                           [&] { *nanoseconds = static_cast<uint64_t>(options.measure(candidate).count()); });
  };
  stoker_tune_check_fn check = [](void *user, size_t candidate, const void *output, size_t size) noexcept {
    const TuneOptions &options = *static_cast<const TuneOptions *>(user);
    bool passed = false;
    const stoker_status status = detail::judging(options.candidates[candidate].name, [&] {
      passed = options.check(candidate, {static_cast<const char *>(output), size});
    });
    return status == STOKER_OK && !passed ? STOKER_MISS : status;
  };
  stoker_tune_options options{};
  options.struct_size = sizeof options;
  options.key = given.key.data(), options.key_size = given.key.size();
  options.candidates = candidates.data(), options.candidate_count = candidates.size();
  options.device = detail::null_if_empty(given.device);
  options.cache = given.cache, options.runner = given.runner;
  options.measure = given.measure ? measure : nullptr, options.check = given.check ? check : nullptr;
  options.user = const_cast<TuneOptions *>(&given);
  options.repeats = given.repeats;

  size_t winner = 0;
  stoker_handle report = 0;
  stoker_status status = stoker_tune(&options, timeout.milliseconds(), &winner, &report);
  if (detail::timed_out(status)) return std::nullopt;
  return Tuned(report, winner);
}

}  // namespace stoker

#endif
