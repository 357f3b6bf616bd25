// A thread for each position.
KERNEL copy(GLOBAL T *output, View to, GLOBAL const T *input, View from, RANGE) {
  u64 position = THREAD;
  if (position < count) output[offset(to, position)] = load(input[offset(from, position)]);
}
