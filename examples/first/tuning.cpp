#include <cstdio>
#include <stoker.hpp>

stoker::TuneCandidate nap(const std::string &name, int microseconds) {
  stoker::CompileOptions code;
  code.source = R"(
    #include <unistd.h>
    int nap(void *user, const void *input, size_t input_size, const void **output, size_t *output_size) {
      return usleep(MICROSECONDS);
    })";
  code.args = {"-DMICROSECONDS=" + std::to_string(microseconds)};
  stoker::TimedCall call;
  call.function = "nap";
  call.limit = std::chrono::seconds(1);
  return {name, call, code};
}

int main() {
  stoker::TuneOptions options{"nap", {nap("slow", 50'000), nap("fast", 1), nap("hangs", 60'000'000)}};
  size_t winner = stoker::tune(options)->winner;  // a later run finds this in the cache, and times nothing
  std::puts(options.candidates[winner].name.c_str());
}
// Output: fast
