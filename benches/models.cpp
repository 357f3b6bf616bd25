// Whole ONNX models beside onnxruntime, on two threads, from C and from Python. scripts/zoo.py provides the models.
//
// Each entrant is a process that loads only its own library: see models/host.hpp. Each model has the rows
// MODEL-LANGUAGE for a run from arrays to arrays, MODEL-LANGUAGE-memory for the peak resident size during those runs,
// and MODEL-LANGUAGE-start for the time from the start of the process to its first result.

#include <signal.h>
#include <sys/prctl.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <optional>

#include "script.hpp"

namespace {

namespace fs = std::filesystem;

struct Work {
  std::string row, model;
  double goal = 1;
  // The largest norm of an output's difference from onnxruntime's, as a part of that output's norm.
  double tolerance = 1e-4;
  std::string inputs = "inputs";
};

const Work WORKS[] = {
    {"resnet18", "resnet18", 1.25},
    {"resnet50", "resnet50", 1.1},
    {"mobilenetv3", "mobilenetv3"},
    {"vit", "vit"},
    {"minilm", "minilm", 1.05},
    // A difference in the last bit can move an activation to the next of its 256 levels.
    {"int8-minilm", "minilm-int8", 1, 0.1},
    {"whisper-encoder", "whisper-encoder", 1.05},
    {"distilgpt2-prompt", "distilgpt2"},
    {"distilgpt2-step", "distilgpt2", 1, 1e-4, "step"},
    {"piper", "piper", 1, 1e-3},
};

// A host of one library, which is stopped between its turns. Its threads can thus spin between runs, as they do by
// default, and yet take nothing from the other entrant.
class Host {
 public:
  Host(const Work &work, const std::string &language, std::string library, std::string outputs = "")
      : program_(library, [&] {
          prctl(PR_SET_PDEATHSIG, SIGKILL);
          const std::string folder = CHECKOUT "/target/tools/models/" + work.model + "/";
          std::string model = folder + "model.onnx", inputs = folder + work.inputs + ".safetensors";
          if (language == "python")
            bench::exec_script("models/host.py", {library.data(), model.data(), inputs.data(), outputs.data()});
          const std::string path = PROGRAMS "/models_" + library;
          execl(path.c_str(), path.c_str(), model.c_str(), inputs.c_str(), outputs.c_str(), nullptr);
        }) {}

  ~Host() { kill(program_.pid(), SIGCONT); }

  double run(size_t count) {
    kill(program_.pid(), SIGCONT);
    const double seconds = program_.round("run")(count);
    kill(program_.pid(), SIGSTOP);
    return seconds;
  }

  // The other entrant's turn has emptied the processor's caches, so a round's first run is not timed.
  bench::Round round() {
    return [this](size_t count) { return run(1), run(count); };
  }

  double peak_bytes() const {
    std::ifstream status("/proc/" + std::to_string(program_.pid()) + "/status");
    for (std::string word; status >> word;)
      if (double kib; word == "VmHWM:" && status >> kib) return kib * 1024;
    bench::fail("the host's status has no peak memory");
  }

 private:
  bench::Program program_;
};

std::vector<float> read_floats(const fs::path &path) {
  std::vector<float> values(fs::file_size(path) / sizeof(float));
  std::ifstream(path, std::ios::binary).read(reinterpret_cast<char *>(values.data()), values.size() * sizeof(float));
  return values;
}

void check_outputs(const Work &work, const fs::path &ours, const fs::path &theirs) {
  if (fs::is_empty(theirs)) bench::fail(work.row + ": onnxruntime left no outputs");
  double worst = 0;
  for (const fs::path &file : fs::directory_iterator(theirs)) {
    const std::string what = work.row + ": the output " + file.filename().string();
    const std::vector<float> expected = read_floats(file), found = read_floats(ours / file.filename());
    if (found.size() != expected.size()) bench::fail(what + " has another size than onnxruntime's");
    double difference = 0, whole = 0;
    for (size_t i = 0; i < found.size(); i++) {
      difference += std::pow(found[i] - expected[i], 2);
      whole += std::pow(expected[i], 2);
    }
    const double error = std::sqrt(difference / whole);
    if (!(error <= work.tolerance)) bench::fail(what + " differs from onnxruntime's by " + std::to_string(error));
    worst = std::max(worst, error);
  }
  std::printf("  (the outputs differ from onnxruntime's by at most %.1e of their norm)\n", worst);
}

void compare_runs(const bench::Suite &suite, const Work &work, const std::string &language) {
  bench::Row row(work.row + "-" + language, work.goal);
  if (!suite.wants(row.name) && !suite.wants(row.name + "-memory")) return;
  const fs::path outputs = fs::temp_directory_path() / ("stoker-models-" + std::to_string(getpid()));
  fs::create_directories(outputs / "ours");
  fs::create_directories(outputs / "theirs");
  {
    Host ours(work, language, "stoker", outputs / "ours");
    ours.run(2);
    Host theirs(work, language, "onnxruntime", outputs / "theirs");
    theirs.run(2);
    row.count = std::ceil((suite.quick() ? 0.05 : 0.2) / theirs.run(1));
    row.ours("stoker", ours.round());
    row.peer("onnxruntime", theirs.round());
    suite.compare(row);
    suite.compare_memory(row.name + "-memory", ours.peak_bytes(), "onnxruntime", theirs.peak_bytes());
  }
  check_outputs(work, outputs / "ours", outputs / "theirs");
  fs::remove_all(outputs);
}

void compare_starts(const bench::Suite &suite, const Work &work, const std::string &language) {
  const auto first_result = [&](const char *library) {
    return [&, library](size_t) {
      std::optional<Host> host;
      return bench::seconds([&] { host.emplace(work, language, library).run(1); });
    };
  };
  bench::Row row(work.row + "-" + language + "-start", 2);
  row.count = 1;
  row.rounds = 3;
  row.ours("stoker", first_result("stoker"));
  row.peer("onnxruntime", first_result("onnxruntime"));
  suite.compare(row);
}

}  // namespace

int main(int argc, char **argv) {
  const bench::Suite suite("models", argc, argv);
  // The hosts of onnxruntime read this too.
  setenv("STOKER_EAGER_THREADS", "2", 1);
  for (const Work &work : WORKS) {
    for (const std::string language : {"c", "python"}) {
      compare_runs(suite, work, language);
      compare_starts(suite, work, language);
    }
  }
}
