// Continues a prompt with distilgpt2, taking the likeliest token at each step. export_gpt2.py writes the model.
//
//     generate MODEL.onnx COUNT TOKEN...

#include <iostream>
#include <stoker.hpp>
#include <stoker/ops.hpp>

static void generate(const stoker::Model &model, const std::vector<int64_t> &prompt, int count) {
  const stoker::Channel channel("cpu");
  stoker::NamedTensors inputs{{"input_ids", channel.put(prompt)[stoker::new_axis]}};

  // Each layer's keys and values have the shape [batch, heads, past tokens, size], and start with no tokens.
  std::vector<std::string> cached;
  for (const stoker::ValueInfo &input : model.inputs()) {
    if (input.name.rfind("past.", 0) != 0) continue;
    inputs[input.name] = channel.zeros({1, input.shape.at(1), 0, input.shape.at(3)});
    cached.push_back(input.name.substr(5));
  }

  // The first step reads the whole prompt. Each later one reads one token, and the cache that the step before gave.
  for (int step = 0; step < count; step++) {
    const stoker::NamedTensors outputs = model.run(channel, inputs);
    const stoker::Tensor token = stoker::ops::argmax(outputs.at("logits")(0, -1));
    inputs["input_ids"] = token[stoker::new_axis];
    for (const std::string &name : cached) inputs["past." + name] = outputs.at("present." + name);
    std::cout << token.item<int64_t>() << std::endl;
  }
}

int main(int argc, char **argv) try {
  if (argc < 4) throw std::invalid_argument("the arguments are MODEL.onnx COUNT TOKEN...");
  std::vector<int64_t> prompt;
  for (int i = 3; i < argc; i++) prompt.push_back(std::stoll(argv[i]));
  generate(stoker::Model(argv[1]), prompt, std::stoi(argv[2]));
} catch (const std::exception &error) {
  std::cerr << "generate: " << error.what() << '\n';
  return 1;
}
