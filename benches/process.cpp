// The queue between processes, beside iceoryx2; then what it costs when idle, and in memory.

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <ctime>
#include <fstream>
#include <thread>

#include "harness.hpp"
#include "queue/ours.hpp"
#include "queue/payload.hpp"

// In iceoryx2/src/lib.rs.
extern "C" {
void *peer_sender_open(const char *name, size_t bytes, size_t capacity);
void peer_send(void *sender, const char *payload, size_t bytes);
void peer_sender_close(void *sender);
void *peer_receiver_open(const char *name, size_t capacity);
void peer_receive(void *receiver, void (*check)(void *user, const void *payload), void *user);
void peer_receiver_close(void *receiver);
}

namespace {

using namespace bench;

struct QueueConfig {
  size_t bytes, capacity;
  std::string name = "stoker-bench-" + std::to_string(getpid());
};

// A worker's main loop: each number that arrives on its input is how many payloads to send.
template <class Send> void serve_requests(const QueueConfig &config, Send send) {
  Source source(config.bytes, 0);
  for (size_t count; read(STDIN_FILENO, &count, sizeof count) == sizeof count;)
    while (count--) send(source.next());
}

void work(const std::string &library, const QueueConfig &config) {
  if (library == "stoker") {
    StokerProducer producer(config.name, config.bytes);
    serve_requests(config, [&](const char *payload) { producer.send(payload); });
  } else {
    void *sender = peer_sender_open(config.name.c_str(), config.bytes, config.capacity);
    serve_requests(config, [&](const char *payload) { peer_send(sender, payload, config.bytes); });
    peer_sender_close(sender);
  }
}

// This program, started again as a producer.
class Worker {
 public:
  Worker(const char *library, const QueueConfig &config) {
    std::string words[] = {"process", "--worker", library, std::to_string(config.bytes),
                           std::to_string(config.capacity), config.name};
    std::vector<char *> arguments;
    for (std::string &word : words) arguments.push_back(word.data());
    arguments.push_back(nullptr);

    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) fail("cannot make a pipe");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[0], STDIN_FILENO);
    if (posix_spawn(&pid_, "/proc/self/exe", &actions, nullptr, arguments.data(), environ) != 0)
      fail("cannot start a worker");
    posix_spawn_file_actions_destroy(&actions);
    close(ends[0]);
    requests_ = ends[1];
  }
  Worker(const Worker &) = delete;
  Worker &operator=(const Worker &) = delete;
  ~Worker() {
    close(requests_);
    int status;
    if (waitpid(pid_, &status, 0) != pid_ || status != 0) fail("a worker failed");
  }

  void request(size_t count) {
    if (write(requests_, &count, sizeof count) != sizeof count) fail("a worker has gone");
  }
  pid_t pid() const { return pid_; }

 private:
  pid_t pid_;
  int requests_;
};

struct Stoker : StokerConsumer {
  static constexpr const char *library = "stoker";
  explicit Stoker(const QueueConfig &config)
      : StokerConsumer(config.name, config.bytes, config.capacity, STOKER_QUEUE_SHARED) {}
};

class Iceoryx2 {
 public:
  static constexpr const char *library = "iceoryx2";
  explicit Iceoryx2(const QueueConfig &config) : receiver_(peer_receiver_open(config.name.c_str(), config.capacity)) {}
  Iceoryx2(const Iceoryx2 &) = delete;
  Iceoryx2 &operator=(const Iceoryx2 &) = delete;
  ~Iceoryx2() { peer_receiver_close(receiver_); }

  void receive(Checker &check) {
    peer_receive(receiver_, [](void *user, const void *payload) { (*static_cast<Checker *>(user))(payload); }, &check);
  }

 private:
  void *receiver_;
};

// A consumer and its worker, after enough payloads to have connected and touched their memory.
template <class Consumer> struct Pair {
  explicit Pair(const QueueConfig &config, Reads reads = Reads::stamps)
      : consumer(config), worker(Consumer::library, config), check(config.bytes, reads) {
    pass(2 * config.capacity);
  }
  void receive(size_t count) {
    while (count--) consumer.receive(check);
  }
  void pass(size_t count) {
    worker.request(count);
    receive(count);
  }

  Consumer consumer;
  Worker worker;
  Checker check;
};

template <class Consumer> Round timed(const QueueConfig &config, Reads reads) {
  return [=](size_t count) {
    Pair<Consumer> pair(config, reads);
    return seconds([&] { pair.pass(count); });
  };
}

void compare(const Suite &suite, const char *name, const QueueConfig &config, Reads reads, double goal) {
  Row row(name, goal);
  row.bytes = config.bytes;
  row.ours("stoker", timed<Stoker>(config, reads));
  // iceoryx2 writes again to the buffer that came back last, where a ring goes round all of its slots.
  if (config.bytes == 1 << 20) row.aside("stoker, capacity 2", timed<Stoker>({config.bytes, 2}, reads));
  row.peer("iceoryx2, polling", timed<Iceoryx2>(config, reads));
  suite.compare(row);
}

// Without the pages of code, which every process shares.
double resident_kib(pid_t pid) {
  std::ifstream status("/proc/" + std::to_string(pid) + "/status");
  double total = 0;
  for (std::string word; status >> word;)
    if (double kib; (word == "RssAnon:" || word == "RssShmem:") && status >> kib) total += kib;
  if (total == 0) fail("cannot read a process's memory from /proc");
  return total;
}

void measure_memory(const Suite &suite) {
  const QueueConfig config{4096, 8};
  const double before = resident_kib(getpid());
  Pair<Stoker> pair(config);
  auto both = [&] { return resident_kib(getpid()) + resident_kib(pair.worker.pid()); };
  pair.pass(10'000);
  const double early = both();
  pair.pass(1'000'000);
  const double growth = both() - early, ring = config.bytes * config.capacity / 1024.0;
  suite.bound("memory-beyond-the-ring", resident_kib(getpid()) - before - ring, 1024, "KiB in the owner");
  suite.bound("memory-growth", growth, 64, "KiB in both processes over a million batches");
}

double cpu_seconds(pid_t pid) {
  clockid_t clock;
  timespec used;
  if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0) fail("cannot read a CPU clock");
  return used.tv_sec + used.tv_nsec / 1e9;
}

void measure_idling(const Suite &suite) {
  const QueueConfig config{4096, 8};
  const auto pause = std::chrono::seconds(suite.quick() ? 1 : 3);
  Pair<Stoker> pair(config);
  auto report = [&](const char *row, auto &&wait) {
    auto both = [&] { return cpu_seconds(getpid()) + cpu_seconds(pair.worker.pid()); };
    const double before = both(), taken = seconds(wait);
    suite.bound(row, (both() - before) / taken * 100, 1, "% of a core, both processes together");
  };
  report("idle-consumer-waiting", [&] {
    std::thread late([&] {
      std::this_thread::sleep_for(pause);
      pair.worker.request(1);
    });
    pair.receive(1);
    late.join();
  });
  report("idle-producer-waiting", [&] {
    pair.worker.request(config.capacity + 1);
    std::this_thread::sleep_for(pause);
    pair.receive(config.capacity + 1);
  });
}

}  // namespace

int main(int argc, char **argv) {
  if (argc == 6 && std::string(argv[1]) == "--worker") {
    work(argv[2], {std::stoul(argv[3]), std::stoul(argv[4]), argv[5]});
    return 0;
  }
  Suite suite("process", argc, argv);
  // First, while nothing has been allocated that the queue could reuse.
  if (suite.wants("memory")) measure_memory(suite);
  if (suite.wants("idle")) measure_idling(suite);
  compare(suite, "4KiB", {4096, 8}, Reads::stamps, 1);
  compare(suite, "1MiB", {1 << 20, 8}, Reads::stamps, 1);
  compare(suite, "19MB", {image_batch_bytes, 4}, Reads::stamps, 1);
  compare(suite, "4KiB-read-whole", {4096, 8}, Reads::all, 0);
  compare(suite, "1MiB-read-whole", {1 << 20, 8}, Reads::all, 0);
  compare(suite, "19MB-read-whole", {image_batch_bytes, 4}, Reads::all, 0);
}
