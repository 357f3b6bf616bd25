// Calls from Python, beside what a Python program would use instead. python.py does the work and times it.

#include "script.hpp"

int main(int argc, char **argv) {
  bench::Suite suite("python", argc, argv);
  bench::Script script("python.py");

  bench::Row add("add-16", 2);
  add.ours("stoker", script.round("add stoker"));
  add.peer("PyTorch", script.round("add pytorch"));
  add.aside("NumPy", script.round("add numpy"));
  suite.compare(add);

  struct Small {
    const char *row, *work;
    double goal;
  };
  const Small smalls[] = {
      {"times-number-16", "number", 0}, {"softmax-4x16", "softmax", 1.5}, {"put-numpy-4k", "copy", 2}};
  for (const Small &small : smalls) {
    bench::Row row(small.row, small.goal);
    row.ours("stoker", script.round(std::string(small.work) + " stoker"));
    row.peer("PyTorch", script.round(std::string(small.work) + " pytorch"));
    suite.compare(row);
  }

  for (const Small &small : {Small{"cache-get", "cache", 1}, Small{"cache-get-one-key", "one-key", 0}}) {
    bench::Row row(small.row, small.goal);
    row.count = 300000;
    row.ours("stoker", script.round(std::string(small.work) + " stoker"));
    row.peer("py-lmdb, a view", script.round(std::string(small.work) + " lmdb-view"));
    row.peer("py-lmdb, a copy", script.round(std::string(small.work) + " lmdb-copy"));
    suite.compare(row);
  }

  bench::Row queue("push-get-4k", 1);
  queue.ours("stoker", script.round("queue stoker"));
  queue.peer("queue.Queue with a copy", script.round("queue python"));
  suite.compare(queue);
}
