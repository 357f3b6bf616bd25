// A thread for each of the `parts` runs of a line. It gives either the run's total, in `totals`, or its running sums,
// which go on from the running sum of the totals before it. The output may be the input.
KERNEL scan(GLOBAL T *output, GLOBAL const T *input, GLOBAL Sum *totals, u64 only_totals, u64 length, u64 inner,
            u64 parts, u64 run, RANGE) {
  u64 thread = THREAD;
  if (thread >= count) return;
  u64 part = thread / inner % parts, start = thread / inner / parts * length * inner + thread % inner;
  u64 begin = part * run, end = begin + run < length ? begin + run : length;
  Sum sum = widen(input[start + begin * inner]);
  if (part && !only_totals) sum = combine(totals[thread - inner], sum);
#pragma unroll 1
  for (u64 index = begin; index < end; index++) {
    if (index > begin) sum = combine(sum, widen(input[start + index * inner]));
    if (!only_totals) output[start + index * inner] = narrow(sum);
  }
  if (only_totals) totals[thread] = sum;
}
