// A thread for each position.
KERNEL map(GLOBAL T *output, PARAMETERS RANGE) {
  u64 position = THREAD;
  if (position < count) output[position] = evaluate(ARGUMENTS position);
}
