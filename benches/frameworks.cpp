// stoker.Loader beside PyTorch's DataLoader, inside training frameworks. frameworks.py trains for one epoch and times it.

#include "script.hpp"

int main(int argc, char **argv) {
  bench::Suite suite("frameworks", argc, argv);
  bench::Script script("frameworks.py");
  for (std::string work : {"lightning-fashion-mnist", "trainer-text"}) {
    bench::Row row(work, 2);
    row.count = 1;
    row.ours("stoker.Loader", script.round(work + " stoker"));
    row.peer("DataLoader", script.round(work + " pytorch"));
    row.aside("batches that are ready in a list", script.round(work + " list"));
    suite.compare(row);
  }
}
