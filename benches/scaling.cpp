// Whether cost grows faster than the work. Each row does the same job at one size and at ten times that, and compares
// the time for one item. A cost that is linear gives 1, less what falling out of the processor's caches takes, and one
// that is quadratic gives 0.1.
#include <unistd.h>

#include <filesystem>
#include <stoker.hpp>

#include "harness.hpp"

namespace {

using namespace stoker;
using bench::seconds;
using std::to_string;
using std::vector;

// Does a job of `size` items, and returns its seconds.
using Job = double (*)(size_t size);

// An empty folder, which lasts until the next is asked for.
std::string scratch() {
  const auto folder = std::filesystem::temp_directory_path() / ("stoker-scaling-" + to_string(getpid()));
  std::filesystem::remove_all(folder);
  std::filesystem::create_directory(folder);
  return folder;
}

double slots(size_t size) {
  return seconds([&] {
    Queue queue({"cpu", "", {64}, size});
    Producer producer = queue.producer();
    Consumer consumer = queue.consumer();
    for (size_t i = 0; i < size; i++) require(producer.push({bytes(&i, sizeof i)}));
    for (size_t i = 0; i < size; i++) require(consumer.front().outcome), consumer.pop();
  });
}

double named_queues(size_t size) {
  return seconds([&] {
    vector<Queue> queues;
    for (size_t i = 0; i < size; i++) queues.emplace_back(QueueOptions{"cpu", to_string(i), {64}, 1});
    for (size_t i = 0; i < size; i++) Producer("cpu", to_string(i));
  });
}

double entries(const std::string &spec, size_t size) {
  return seconds([&] {
    Cache cache(spec);
    for (size_t i = 0; i < size; i++) cache.put("c", to_string(i), "value");
    for (size_t i = 0; i < size; i++) bench::keep(cache.get("c", to_string(i))->size());
    if (cache.list().size() != size || cache.clear() != size) bench::fail("entries were lost");
  });
}

double bundle(size_t size) {
  const std::string path = scratch() + "/bundle";
  Cache full("memory"), empty("memory");
  for (size_t i = 0; i < size; i++) full.put("c", to_string(i), "value");
  return seconds([&] { full.export_bundle(path), empty.import_bundle(path); });
}

double headers(size_t size) {
  Cache cache("memory");
  CompileOptions options;
  options.cache = cache.get(), options.target = "any";
  options.command = {"sh", "-c", R"(cp "$0" "$1")", "{source}", "{output}"};
  options.source = "text";
  for (size_t i = 0; i < size; i++) options.headers[to_string(i) + ".h"] = "#pragma once\n";
  Module{options};
  return seconds([&] { Module{options}; });
}

double candidates(size_t size) {
  Cache cache("memory");
  TuneOptions options{"key"};
  options.cache = cache.get(), options.measure = [](size_t number) { return std::chrono::nanoseconds(number + 1); };
  for (size_t i = 0; i < size; i++) options.candidates.push_back({to_string(i)});
  return seconds([&] { tune(options).value(); });
}

double holes(size_t size) {
  Stream stream("cpu");
  return seconds([&] {
    vector<Buffer> buffers;
    for (size_t i = 0; i < size; i++) buffers.emplace_back(stream, 256);
    for (size_t i = 0; i < size; i += 2) buffers[i] = {};
    Pool("cpu").defragment();
    buffers.clear();
    Pool("cpu").coalesce();
  });
}

double spans(size_t size) {
  const std::string path = scratch() + "/trace.json";
  return seconds([&] {
    profile::start();
    for (size_t i = 0; i < size; i++) profile::Span span(to_string(i).c_str());
    const profile::Profile recorded = profile::stop();
    recorded.table(), recorded.save(path);
  });
}

vector<Tensor> scalars(const Channel &channel, size_t size) {
  vector<Tensor> tensors;
  for (size_t i = 0; i < size; i++) tensors.push_back(channel.put<float>({1.0f}));
  return tensors;
}

// Each step uses the one before twice.
double diamonds(size_t size) {
  Channel channel("cpu");
  const Op multiply("Mul"), absolute("Abs");
  return seconds([&] {
    Tensor x = channel.scalar(1.0f), y = channel.apply(absolute, {x});
    Tape tape(channel, {y});
    for (size_t i = 0; i < size; i++) y = channel.apply(multiply, {channel.apply(absolute, {y}), y});
    tape.gradients(y)[0].value();
  });
}

double watched(size_t size) {
  Channel channel("cpu");
  const Op add("Add");
  const vector<Tensor> tensors = scalars(channel, size);
  return seconds([&] {
    Tape tape(channel, tensors);
    Tensor total = channel.scalar(0.0f);
    for (const Tensor &tensor : tensors) total = channel.apply(add, {total, tensor});
    tape.gradients(total), require(channel.sync());
  });
}

double inputs(size_t size) {
  Channel channel("cpu");
  const Op concatenate("Concat", R"({"axis": 0})");
  const vector<Tensor> tensors = scalars(channel, size);
  return seconds([&] {
    Tape tape(channel, tensors);
    tape.gradients(channel.apply(Op("ReduceSum"), {channel.apply(concatenate, tensors)})), require(channel.sync());
  });
}

double elements(size_t size) {
  Channel channel("cpu");
  const Tensor x = channel.put(vector<float>(size, 1), {static_cast<int64_t>(size / 1000), 1000});
  auto step = [&] {
    Tape tape(channel, {x});
    tape.gradients(channel.apply(Op("ReduceSum"), {channel.apply(Op("Softmax"), {x})})), require(channel.sync());
  };
  step();
  return seconds(step);
}

double variables(size_t size) {
  const std::string path = scratch() + "/checkpoint";
  Channel channel("cpu");
  const vector<Tensor> tensors = scalars(channel, size);
  return seconds([&] {
    Scope scope(channel);
    for (size_t i = 0; i < size; i++) scope.set(to_string(i), tensors[i]);
    scope.save(path), Scope(channel).load(path);
    Buckets(channel, tensors).unpack(), require(channel.sync());
  });
}

double ranks(size_t size) {
  GroupServer server({"127.0.0.1", 0, "secret"});
  return seconds([&] {
    vector<Group> members;
    const GroupOptions options{"job", "127.0.0.1:" + to_string(server.port()), size, {}, false, "secret"};
    for (size_t i = 0; i < size; i++) members.emplace_back(options);
    for (const Group &member : members) member.join().value();
  });
}

}  // namespace

int main(int argc, char **argv) {
  bench::Suite suite("scaling", argc, argv);
  const std::tuple<const char *, size_t, Job> jobs[] = {
      {"queue-slots", 4000, slots},
      {"queue-names", 200, named_queues},
      {"cache-memory-entries", 4000, [](size_t size) { return entries("memory", size); }},
      {"cache-directory-entries", 500, [](size_t size) { return entries("dir:" + scratch(), size); }},
      {"cache-bundle-entries", 4000, bundle},
      {"compile-headers", 100, headers},
      {"tune-candidates", 400, candidates},
      {"pool-buffers", 4000, holes},
      {"profile-names", 4000, spans},
      {"eager-diamonds", 2000, diamonds},
      {"eager-watched", 2000, watched},
      {"eager-inputs", 100, inputs},
      {"eager-elements", 4000000, elements},
      {"eager-variables", 1000, variables},
      {"group-ranks", 10, ranks},
  };
  for (const auto &[name, size, job] : jobs) {
    bench::Row row{name, 0.5};
    row.count = 10 * size;
    row.ours(to_string(10 * size) + " at once", job);
    row.peer(to_string(size) + " at once", [job = job](size_t count) {
      double taken = 0;
      for (int i = 0; i < 10; i++) taken += job(count / 10);
      return taken;
    });
    suite.compare(row);
  }
  std::filesystem::remove_all(scratch());
}
