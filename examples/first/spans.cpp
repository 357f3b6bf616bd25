#include <cstdio>
#include <stoker.hpp>

int main() {
  stoker::Cache cache("memory");
  stoker::profile::start();
  for (int step = 0; step < 3; step++) {
    stoker::profile::Span span("step", std::to_string(step));  // a name and a detail
    cache.put("weights", "layer 1", "...");                    // Stoker's own span nests in yours
    stoker::profile::counter("loss", 1.0 / (step + 1));
  }
  stoker::profile::Profile profile = stoker::profile::stop();
  profile.save("trace.json");
  std::puts(profile.table().c_str());
}
// Output:
// total ms  self ms  count  mean us  max us  where  name
//        …        …      3        …       …  host   step
//        …        …      3        …       …  host   cache.put
// … events in … ms
