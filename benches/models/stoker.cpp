// The host of Stoker.

#include <stoker.hpp>

#include "host.hpp"

class Runner {
 public:
  explicit Runner(const char *path) : model_(path) {}

  bench::Outputs operator()(std::vector<bench::Input> &inputs) {
    stoker::NamedTensors given;
    for (auto &[name, dtype, shape, bytes] : inputs)
      given[name] = channel_.put({bytes.data(), bytes.size(), shape.data(), uint32_t(shape.size()), dtype});
    last_.clear();
    last_ = model_.run(channel_, given);
    bench::Outputs outputs;
    for (const auto &[name, tensor] : last_) {
      const stoker::Array array = tensor.value();
      outputs.emplace_back(name, std::string_view(static_cast<const char *>(array.data), array.size));
    }
    return outputs;
  }

 private:
  stoker::Channel channel_{"cpu"};
  stoker::Model model_;
  stoker::NamedTensors last_;
};

int main(int argc, char **argv) { return bench::host<Runner>(argc, argv); }
