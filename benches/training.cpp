// Training steps of four networks on two threads, from C++ and from Python. PyTorch from Python is the peer of both.
// training/train.py runs the Python sides, and can also be run by itself to profile one.
#include <malloc.h>
#include <sys/mman.h>

#include <filesystem>
#include <fstream>

#include "script.hpp"
#include "training/fma_peak.hpp"
#include "training/networks.hpp"

using namespace training;
using Times = bench::Suite::Times;

constexpr int threads = 2;
constexpr const char *script_file = "training/train.py";

struct Case {
  Network network;
  double goal;
  size_t steps;  // In a round.
};

// The sides of train.py that run PyTorch, one for each memory layout that applies.
static std::vector<std::string> pytorch_sides(bool has_images) {
  if (has_images) return {"pytorch", "pytorch-channels-last"};
  return {"pytorch"};
}

// A size from the process's status, in MiB.
static double resident(const std::string &field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);)
    if (line.rfind(field + ":", 0) == 0) return std::stod(line.substr(field.size() + 1)) / 1024;
  bench::fail("/proc/self/status has no " + field);
}

// Measures in a child, as train.py does. This process must not have run a step.
static double peak_memory(const Network &network, size_t steps) {
  void *shared = mmap(nullptr, sizeof(double), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  const pid_t child = shared == MAP_FAILED ? -1 : fork();
  if (child == 0) {
    const double before = resident("RssAnon");
    Trainer trainer(network);
    malloc_trim(0);
    for (size_t i = 0; i < steps; i++) trainer.step();
    *static_cast<double *>(shared) = resident("VmHWM") - resident("RssFile") - before;
    std::_Exit(0);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0) bench::fail("cannot measure " + network.name);
  const double peak = *static_cast<double *>(shared);
  munmap(shared, sizeof(double));
  return peak;
}

// Sets the higher of Stoker's peaks against the lower of PyTorch's. A row without a `network` runs only from Python.
static void compare_memory(const bench::Suite &suite, bench::Script &stoker, bench::Script &pytorch,
                           const std::string &name, const Network *network) {
  const std::string row = name + ", peak memory";
  if (!suite.wants(row)) return;
  // The second step is the first that starts with PyTorch's optimiser state.
  const size_t steps = 2;
  const double python = stoker.round("memory " + name + " stoker")(steps);
  const double cpp = network ? peak_memory(*network, steps) : 0;
  double peer = INFINITY;
  for (const std::string &side : pytorch_sides(!network || network->pixels))
    peer = std::min(peer, pytorch.round("memory " + name + " " + side)(steps));
  suite.bound(row, std::max(cpp, python) / peer, 1, "times PyTorch's");
  if (network) std::printf("  %-38s %12.1f MiB\n", "stoker from C++", cpp);
  std::printf("  %-38s %12.1f MiB\n  %-38s %12.1f MiB\n", "stoker from Python", python, "PyTorch", peer);
  std::fflush(stdout);
}

// What the sides must agree on: the first step's gradients, and the second step's loss, which depends on the update.
struct Results {
  std::vector<std::vector<float>> gradients;
  double loss;
};

static Results first_steps(Trainer &trainer) {
  Results results;
  trainer.step([&](const std::vector<Tensor> &gradients) {
    for (const Tensor &gradient : gradients) results.gradients.push_back(gradient.to_vector<float>());
  });
  results.loss = trainer.step();
  return results;
}

// `like` gives the gradients' sizes.
static Results first_steps(bench::Script &script, const std::string &network_and_side, Results like) {
  const std::string path = std::filesystem::temp_directory_path() / ("gradients-" + std::to_string(getpid()));
  like.loss = script.round("check " + network_and_side + " " + path)(1);
  std::ifstream file(path, std::ios::binary);
  std::filesystem::remove(path);
  for (auto &gradient : like.gradients)
    file.read(reinterpret_cast<char *>(gradient.data()), gradient.size() * sizeof(float));
  if (!file || file.peek() != EOF) bench::fail(network_and_side + " has other parameters than the network in C++");
  return like;
}

// Rounding moves a few ReLU inputs across zero, and each of those changes many gradients, so this compares norms. A
// gradient that should be zero, like that of a bias before a normalisation, is judged against the largest.
static void require_agreement(const std::string &who, const Results &ours, const Results &peer, double tolerance) {
  std::vector<double> norms, errors;
  for (size_t k = 0; k < peer.gradients.size(); k++) {
    double norm = 0, error = 0;
    for (size_t i = 0; i < peer.gradients[k].size(); i++) {
      const double wanted = peer.gradients[k][i], difference = ours.gradients[k][i] - wanted;
      norm += wanted * wanted;
      error += difference * difference;
    }
    norms.push_back(std::sqrt(norm));
    errors.push_back(std::sqrt(error));
  }
  const double least_norm = 1e-4 * *std::max_element(norms.begin(), norms.end());
  for (size_t k = 0; k < norms.size(); k++) {
    const double error = errors[k] / std::max(norms[k], least_norm);
    if (!(error <= tolerance))
      bench::fail(who + ": gradient " + std::to_string(k) + " has a relative error of " + std::to_string(error));
  }
  if (!(std::fabs(ours.loss - peer.loss) <= 5e-3 * peer.loss))
    bench::fail(who + ": the second loss is " + std::to_string(ours.loss) + ", not " + std::to_string(peer.loss));
}

// Lets the last entrant's threads stop spinning first.
static bench::Round after_pause(bench::Round round) {
  return [=](size_t count) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    return round(count);
  };
}

// Gives times that were measured already, so that two rows can share their peer's.
static bench::Round replay(Times times) {
  return [times, round = size_t{0}](size_t) mutable { return times.at(round++); };
}

static double percent_of_peak(Times times, double seconds_at_peak) {
  std::sort(times.begin(), times.end());
  return 100 * seconds_at_peak / times[times.size() / 2];
}

static void compare_speed(const bench::Suite &suite, bench::Script &stoker, bench::Script &pytorch, const Case &each) {
  const std::string &name = each.network.name, rows[] = {name + ", from C++", name + ", from Python"};
  if (!suite.wants(rows[0]) && !suite.wants(rows[1])) return;
  Trainer trainer(each.network);
  const Results cpp = first_steps(trainer), python = first_steps(stoker, name + " stoker", cpp);

  // The language model has no ReLU.
  const double tolerance = each.network.pixels ? 0.05 : 1e-3;
  std::string fastest;
  double least_seconds = INFINITY;
  for (const std::string &side : pytorch_sides(each.network.pixels)) {
    const Results peer = first_steps(pytorch, name + " " + side, cpp);
    require_agreement(rows[0] + ", beside " + side, cpp, peer, tolerance);
    require_agreement(rows[1] + ", beside " + side, python, peer, tolerance);
    const bench::Round round = pytorch.round("time " + name + " " + side);
    const double seconds = std::min(round(each.steps), round(each.steps));
    if (seconds < least_seconds) least_seconds = seconds, fastest = side;
  }

  bench::Row all(name, 0);
  all.count = each.steps;
  all.ours("C++", after_pause([&](size_t count) {
    return bench::seconds([&] {
      for (size_t i = 0; i < count; i++) trainer.step();
    });
  }));
  all.ours("Python", after_pause(stoker.round("time " + name + " stoker")));
  all.peer(fastest, after_pause(pytorch.round("time " + name + " " + fastest)));
  const std::vector<Times> times = suite.measure(all);

  const double peak = fma_peak(threads), seconds_at_peak = trainer.flops() / peak;
  for (size_t i = 0; i < std::size(rows); i++) {
    if (!suite.wants(rows[i])) continue;
    bench::Row row(rows[i], each.goal);
    row.count = 1;
    row.ours("stoker", replay(times[i]));
    row.peer(fastest, replay(times.back()));
    suite.compare(row);
    std::printf("  => %.0f%% of the FMA peak of %.0f GFLOP/s, and PyTorch %.0f%%; a step is %.1f GFLOP\n",
                percent_of_peak(times[i], seconds_at_peak), peak / 1e9, percent_of_peak(times.back(), seconds_at_peak),
                trainer.flops() / 1e9);
    std::fflush(stdout);
  }
}

int main(int argc, char **argv) try {
  bench::Suite suite("training", argc, argv);
  const Case cases[] = {{{"cnn", cnn, 64, 32}, 1.5, 2},
                        {{"resnet18", resnet18, 16, 224}, 1.4, 1},
                        {{"mobilenet", mobilenet, 16, 128}, 1.5, 1},
                        {{"gpt", gpt, 8, 0}, 1.2, 1}};
  setenv("STOKER_EAGER_THREADS", std::to_string(threads).c_str(), 1);
  unsetenv("GLIBC_TUNABLES");
  bench::Script stoker(script_file);

  // Memory comes first, while the processes that fork to measure it have run nothing.
  {
    bench::Script pytorch(script_file);
    compare_memory(suite, stoker, pytorch, "convolution", nullptr);
    for (const Case &each : cases) compare_memory(suite, stoker, pytorch, each.network.name, &each.network);
  }

  // Without these, page faults slow PyTorch down.
  setenv("GLIBC_TUNABLES", "glibc.malloc.trim_threshold=4000000000:glibc.malloc.mmap_max=0", 1);
  bench::Script pytorch(script_file);
  for (const Case &each : cases) compare_speed(suite, stoker, pytorch, each);
} catch (const std::exception &error) {
  bench::fail(error.what());
}
