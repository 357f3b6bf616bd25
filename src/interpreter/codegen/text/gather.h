// A thread for each pick. An index out of range, which is never 0, goes to `stray` if that is `watched`.
KERNEL gather(GLOBAL T *output, GLOBAL const T *input, GLOBAL const i64 *indices, View index_view, GLOBAL i64 *stray,
              u64 watched, u64 length, u64 inner, u64 picks, RANGE) {
  u64 position = THREAD;
  if (position >= count) return;
  i64 given = indices[offset(index_view, position)];
  u64 index = (u64)given + (given < 0 ? length : 0);
  if (index < length) {
    output[position] = load(input[(position / inner / picks * length + index) * inner + position % inner]);
  } else if (watched) {
    *stray = given;
  }
}
