// Tapes, which give gradients.
#ifndef STOKER_TAPE_HPP
#define STOKER_TAPE_HPP

#include "channel.hpp"

namespace stoker {

/// Records what is applied to the watched tensors, and to all that comes of them.
class Tape : public Handle {
 public:
  Tape() noexcept = default;

  Tape(const Channel &channel, Tensors watched) : count_(watched.size()) {
    require(stoker_tape_begin(channel.get(), watched.data(), count_, &handle_));
  }

  /// What is made until `resume` is a constant to this tape.
  void pause() const { require(stoker_tape_pause(handle_)); }
  void resume() const { require(stoker_tape_resume(handle_)); }

  /// Ends the tape, and returns a gradient for each watched tensor. `seed` is that of `output`, and by default ones.
  /// It throws STOKER_E_STATE if the tape missed the forward pass, having begun too late or been paused.
  std::vector<Tensor> gradients(const Tensor &output, const Tensor &seed = {}) const {
    std::vector<Tensor> gradients(count_);
    require(stoker_tape_gradients(handle_, output.get(), seed.get(), detail::places(gradients), count_));
    return gradients;
  }

 private:
  size_t count_ = 0;
};

}  // namespace stoker

#endif
