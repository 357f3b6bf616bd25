// The host of onnxruntime, with all its optimisations of the graph.

#include <onnxruntime_cxx_api.h>

#include "host.hpp"

class Runner {
 public:
  explicit Runner(const char *path) : session_(environment_, path, options()), names_(session_.GetOutputNames()) {}

  bench::Outputs operator()(std::vector<bench::Input> &inputs) {
    std::vector<const char *> input_names, output_names;
    std::vector<Ort::Value> values;
    for (auto &[name, dtype, shape, bytes] : inputs) {
      input_names.push_back(name.c_str());
      values.push_back(Ort::Value::CreateTensor(memory_, bytes.data(), bytes.size(), shape.data(), shape.size(),
                                                static_cast<ONNXTensorElementDataType>(dtype)));
    }
    for (const std::string &name : names_) output_names.push_back(name.c_str());
    last_.clear();
    last_ = session_.Run(Ort::RunOptions(nullptr), input_names.data(), values.data(), values.size(),
                         output_names.data(), output_names.size());
    bench::Outputs outputs;
    for (size_t i = 0; i < last_.size(); i++) {
      const char *data = static_cast<const char *>(last_[i].GetTensorRawData());
      outputs.emplace_back(names_[i], std::string_view(data, last_[i].GetTensorSizeInBytes()));
    }
    return outputs;
  }

 private:
  static Ort::SessionOptions options() {
    Ort::SessionOptions options;
    options.SetGraphOptimizationLevel(ORT_ENABLE_ALL);
    options.SetIntraOpNumThreads(std::atoi(std::getenv("STOKER_EAGER_THREADS")));
    return options;
  }

  Ort::Env environment_{ORT_LOGGING_LEVEL_ERROR};
  Ort::MemoryInfo memory_ = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  Ort::Session session_;
  std::vector<std::string> names_;
  std::vector<Ort::Value> last_;
};

int main(int argc, char **argv) { return bench::host<Runner>(argc, argv); }
