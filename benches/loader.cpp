// stoker.Loader beside PyTorch's DataLoader. loader.py does the work and times it, one round for each line it is sent.

#include "script.hpp"

int main(int argc, char **argv) {
  bench::Suite suite("loader", argc, argv);
  bench::Script script("loader.py");
  struct Work {
    std::string name;
    double goal;
    size_t bytes, count;
  };
  for (const Work &work : {Work{"4KiB", 20, 4096, 0}, Work{"1MiB", 5, 1 << 20, 500},
                           Work{"19MB", 5, 32 * 3 * 224 * 224 * 4, 48}, Work{"fashion-mnist", 2, 0, 1},
                           Work{"detection", 2, 0, 100}, Work{"jpeg", 1.3, 0, 1}}) {
    bench::Row row(work.name, work.goal);
    row.bytes = work.bytes;
    row.count = work.count;
    row.ours("stoker.Loader", script.round(work.name + " stoker"));
    row.peer("DataLoader", script.round(work.name + " pytorch"));
    row.aside("stoker.Loader with prefetch_factor=8", script.round(work.name + " stoker-deep"));
    row.aside("DataLoader with prefetch_factor=8", script.round(work.name + " pytorch-deep"));
    row.aside("DataLoader without workers", script.round(work.name + " pytorch-alone"));
    suite.compare(row);
  }
  if (suite.wants("import")) suite.bound("import", script.round("import stoker")(9) * 1e3, 50, "ms beyond NumPy");
  if (suite.wants("ctrl-c")) suite.bound("ctrl-c", script.round("ctrl-c stoker")(8) * 1e3, 200, "ms at worst");
}
