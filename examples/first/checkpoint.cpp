#include <cstdio>
#include <stoker.hpp>

int main() {
  stoker::Channel channel("cpu");
  stoker::Scope model(channel), resumed(channel);
  model.set("weights", channel.put<float>({1, 2, 3}));
  model.set_metadata("step", "100");
  model.save("model.safetensors");

  resumed.load("model.safetensors");
  std::printf("%g at step %s\n", resumed.at("weights").to_vector<float>()[2], resumed.get_metadata("step")->c_str());
}
// Output: 3 at step 100
