#include <iostream>
#include <stoker.hpp>

int main() {
  stoker::Channel channel("cpu");
  stoker::Scope model(channel), resumed(channel);
  model.set("weights", channel.put<float>({1, 2, 3}));
  model.set_metadata("step", "100");
  model.save("model.safetensors");

  resumed.load("model.safetensors");
  for (const std::string &name : resumed.names()) std::cout << name << ' ' << resumed.at(name);
  std::cout << " at step " << *resumed.get_metadata("step") << '\n';
}
// Output: weights [1, 2, 3] at step 100
