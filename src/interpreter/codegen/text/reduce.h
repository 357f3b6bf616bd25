#ifdef FINDS_INDEX
typedef i64 Result;
typedef struct {
  T value;
  i64 index;
} Partial;

FUNCTION Partial partial_of(T value, u64 index) {
  Partial made = {value, (i64)index};
  return made;
}

FUNCTION Partial merge(Partial a, Partial b, u64 last) {
  if (beats(a.value, b.value)) return a;
  return beats(b.value, a.value) || (last ? b.index > a.index : b.index < a.index) ? b : a;
}

#define result_of(partial) (partial).index
#else
typedef T Result, Partial;
#define partial_of(value, index) (value)
#define merge(a, b, last) combine(a, b)
#define result_of(partial) (partial)
#endif

// One pass, which shortens each line to `parts` with a thread for each of those. The first pass reads the expression,
// and each later one the partial results before it. Parts interleave, so that neighbouring threads read neighbours.
KERNEL reduce(GLOBAL Result *output, GLOBAL Partial *partials, GLOBAL const Partial *earlier, u64 pass, u64 length,
              u64 inner, u64 parts, u64 last, PARAMETERS RANGE) {
  u64 thread = THREAD;
  if (thread >= count) return;
  u64 part = thread / inner % parts, start = thread / inner / parts * length * inner + thread % inner;
  Partial total;
  u64 index = part;
#pragma unroll 1
  do {
    u64 position = start + index * inner;
    Partial next = pass ? earlier[position] : partial_of(evaluate(ARGUMENTS position), index);
    total = index == part ? next : merge(total, next, last);
    index += parts;
  } while (index < length);
  if (parts == 1) {
    output[thread] = result_of(total);
  } else {
    partials[thread] = total;
  }
}
