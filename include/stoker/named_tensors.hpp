// Tensors by name.
#ifndef STOKER_NAMED_TENSORS_HPP
#define STOKER_NAMED_TENSORS_HPP

#include <map>

#include "tensor.hpp"

namespace stoker {

/// A map from names to tensors, such as a model's inputs or outputs.
class NamedTensors : public std::map<std::string, Tensor> {
 public:
  using map::map;
  NamedTensors() = default;
  NamedTensors(map tensors) : map(std::move(tensors)) {}

  /// If there is no such tensor, it throws an Error that lists the names.
  Tensor &at(const std::string &name) { return map::at(known(name)); }
  const Tensor &at(const std::string &name) const { return map::at(known(name)); }

  /// These tensors and some others, which replace any of the same names.
  NamedTensors with(NamedTensors others) const {
    others.insert(begin(), end());
    return others;
  }

 private:
  const std::string &known(const std::string &name) const {
    if (count(name) != 0) return name;
    std::string names;
    for (const auto &item : *this) names += (names.empty() ? "\"" : ", \"") + item.first + '"';
    throw Error(STOKER_E_NOT_FOUND, "there is no tensor \"" + name + "\"; the names are [" + names + "]");
  }
};

}  // namespace stoker

#endif
