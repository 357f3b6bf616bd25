// A thread for each line, which keeps the order of its picks. `stray` is as for a gather.
KERNEL scatter(GLOBAL T *output, GLOBAL const T *updates, View update_view, GLOBAL const i64 *indices, View index_view,
               GLOBAL i64 *stray, u64 watched, u64 length, u64 inner, u64 picks, RANGE) {
  u64 line = THREAD;
  if (line >= count) return;
  u64 outer = line / inner, within = line % inner;
#pragma unroll 1
  for (u64 pick = 0; pick < picks; pick++) {
    u64 position = (outer * picks + pick) * inner + within;
    i64 given = indices[offset(index_view, position)];
    u64 index = (u64)given + (given < 0 ? length : 0);
    if (index < length) {
      GLOBAL T *place = output + (outer * length + index) * inner + within;
      *place = combine(*place, load(updates[offset(update_view, position)]));
    } else if (watched) {
      *stray = given;
    }
  }
}
