// What the hosts of Stoker and of onnxruntime share. host.py is the same for Python.
//
// `HOST MODEL INPUTS FOLDER` loads a model and a safetensors file of inputs. For each line `run COUNT` it runs the
// model that often, and prints the seconds. At the end it writes the elements of each last output to a file in the
// folder, unless that is "".
#pragma once

#include <fstream>
#include <sstream>
#include <string_view>

#include "../harness.hpp"

namespace bench {

struct Input {
  std::string name;
  uint32_t dtype;  // ONNX's number, which both libraries use.
  std::vector<int64_t> shape;
  std::vector<char> bytes;
};

// Reads only what scripts/zoo.py writes. onnxruntime's host must not load Stoker for this.
inline std::vector<Input> read_inputs(const char *path) {
  std::ifstream file(path, std::ios::binary);
  uint64_t header_size = 0;
  file.read(reinterpret_cast<char *>(&header_size), sizeof header_size);
  std::string header(header_size, ' ');
  file.read(header.data(), header.size());
  const auto is_punctuation = [](char c) { return std::string_view("{}[]\":,").find(c) != std::string_view::npos; };
  std::replace_if(header.begin(), header.end(), is_punctuation, ' ');

  // What is left of each entry is `NAME dtype DTYPE shape EXTENT... data_offsets BEGIN END`.
  std::istringstream words(header);
  std::vector<Input> inputs;
  for (std::string name, dtype, word; words >> name >> word >> dtype >> word;) {
    if (dtype != "F32" && dtype != "I64") fail(name + " is neither float32 nor int64");
    Input input{name, dtype == "F32" ? uint32_t{STOKER_DTYPE_FLOAT32} : uint32_t{STOKER_DTYPE_INT64}, {}, {}};
    while (words >> word && word != "data_offsets") input.shape.push_back(std::stoll(word));
    size_t begin = 0, end = 0;
    words >> begin >> end;
    input.bytes.resize(end - begin);
    file.seekg(sizeof header_size + header_size + begin).read(input.bytes.data(), input.bytes.size());
    inputs.push_back(std::move(input));
  }
  if (!file) fail(std::string("cannot read ") + path);
  return inputs;
}

// The elements of a run's outputs by name, which are valid until the next run.
using Outputs = std::vector<std::pair<std::string, std::string_view>>;

// A Runner is made from a model's path, and called with the inputs to give the outputs.
template <class Runner> int host(int argc, char **argv) {
  if (argc != 4) fail("the arguments are MODEL INPUTS FOLDER");
  Runner runner(argv[1]);
  std::vector<Input> inputs = read_inputs(argv[2]);
  Outputs outputs;
  for (size_t count; std::scanf(" run %zu", &count) == 1; std::fflush(stdout))
    std::printf("%.9f\n", seconds([&] { while (count--) outputs = runner(inputs); }));
  if (const std::string folder = argv[3]; !folder.empty())
    for (const auto &[name, bytes] : outputs) std::ofstream(folder + "/" + name, std::ios::binary) << bytes;
  return 0;
}

}  // namespace bench
