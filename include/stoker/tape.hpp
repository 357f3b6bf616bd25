// Tapes, which give gradients.
#ifndef STOKER_TAPE_HPP
#define STOKER_TAPE_HPP

#include "channel.hpp"

namespace stoker {

/// Records the operators that are applied to the watched tensors, or to tensors computed from them.
class Tape : public Handle {
 public:
  Tape() noexcept = default;

  Tape(const Channel &channel, Tensors watched) : count_(watched.size()) {
    require(stoker_tape_begin(channel.get(), watched.data(), count_, &handle_));
  }

  /// Pauses recording. This tape treats tensors that are computed before `resume` as constants.
  void pause() const { require(stoker_tape_pause(handle_)); }
  void resume() const { require(stoker_tape_resume(handle_)); }

  /// Stops the tape, and returns a gradient for each watched tensor. `seed` is the gradient of `output`, by default all
  /// ones. It throws STOKER_E_STATE if the tape began after the forward pass or was paused during it.
  std::vector<Tensor> gradients(const Tensor &output, const Tensor &seed = {}) const {
    std::vector<Tensor> gradients(count_);
    require(stoker_tape_gradients(handle_, output.get(), seed.get(), detail::handle_array(gradients), count_));
    return gradients;
  }

 private:
  size_t count_ = 0;
};

}  // namespace stoker

#endif
