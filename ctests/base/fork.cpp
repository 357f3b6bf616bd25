// What a forked child can do, whatever the parent's threads were in the middle of.
#define CHECK_SECONDS 600

#include <fcntl.h>
#include <sys/mman.h>

#include <functional>

#include "queue/rig.hpp"

static void pass_a_batch(const char *name, uint32_t flags) {
  stoker::Handle owner(create(2, flags, 64, name));
  stoker::Handle producer(open_as(STOKER_QUEUE_PRODUCER, name)), consumer(open_as(STOKER_QUEUE_CONSUMER, name));
  CHECK_OK(push(producer.get(), 5));
  CHECK_NEXT(consumer.get(), 0, 5);
}

static void use_cache(const stoker::Cache &cache, const std::string &key) {
  cache.put("fork", key, key + "!");
  auto value = cache.get("fork", key);
  CHECK(value && value->size() == key.size() + 1);
}

static void use_device() {
  uint64_t from = 3, to = 0;
  stoker::Stream stream("cpu");
  stoker::Buffer buffer(stream, sizeof to);
  buffer.write(stream, 0, &from, sizeof from);
  buffer.read(stream, 0, &to, sizeof to);
  stoker::require(stream.sync());
  CHECK_EQ(to, 3);
}

static void use_module() {
  stoker::CompileOptions options;
  options.source = "int seven(void) { return 7; }";
  CHECK_EQ(briefly(stoker::Module(options)).symbol<int()>("seven")(), 7);
}

TEST(inherited_handles_are_refused_and_releasing_them_does_nothing) {
  stoker_queue owner = create(2, STOKER_QUEUE_SHARED), producer = open_producer(), consumer = open_consumer();
  stoker::Counter counter = stoker::Counter::create(0, "n");
  CHECK_OK(push(producer, 1));
  stoker_array column;
  stoker_handle hold = 0;
  CHECK_OK(stoker_queue_front(consumer, &column, 1, 0, nullptr));
  CHECK_OK(stoker_queue_take(consumer, &hold));
  CHECK_EQ(reap(child([&] {
             // The ring is not inherited, and what the child puts in its place must survive the releases.
             void *page = reinterpret_cast<void *>(reinterpret_cast<uintptr_t>(column.data) & ~uintptr_t{0xfff});
             CHECK(mmap(page, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == page);
             CHECK_ERROR(push(producer, 2), STOKER_E_FORKED, "belongs to the parent process");
             CHECK_STATUS(front(consumer), STOKER_E_FORKED);
             CHECK_STATUS(stoker_queue_shutdown(owner, 0), STOKER_E_FORKED);
             CHECK_STATUS(stoker_counter_store(counter.get(), 1), STOKER_E_FORKED);
             for (stoker_handle handle : {owner, producer, consumer, hold, counter.get()}) CHECK_OK(stoker_release(handle));
             CHECK_EQ(value_of(column), 0);
           })),
           0);
  CHECK_OK(push(producer, 3, 0, 0));
  CHECK_STATUS(push(producer, 4, 0, 0), STOKER_TIMEOUT);
  CHECK_NEXT(consumer, 1, 3);
}

TEST(a_thousand_children_work_while_other_threads_use_every_part) {
  constexpr int CHILDREN = CHECK_TURNS(1000);
  // The default sink is the one with locks inside. The children's failures still show in their statuses.
  int saved_stderr = dup(STDERR_FILENO);
  dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
  stoker::Cache cache;
  use_module();
  stoker::Counter children = stoker::Counter::create(0, "children");
  create(4, STOKER_QUEUE_SHARED);
  stoker_queue consumer = open_consumer();

  std::atomic<uint64_t> received{0};
  std::atomic<bool> done{false};
  const std::function<void()> chores[] = {
      [] { stoker::log::write(STOKER_LOG_WARN, "busy"); },
      [] {
        stoker::flags::set("log", "info");
        stoker::flags::list();
        stoker::Watch().add(getpid());
      },
      [&] { use_cache(cache, "parent"); },
      [] {
        pass_a_batch("private", 0);
        pass_a_batch("shared", STOKER_QUEUE_SHARED);
      },
      use_device,
      use_module,
      [&] {
        if (front(consumer, 50) == STOKER_OK) received += stoker_queue_pop(consumer) == STOKER_OK;
      },
  };
  std::vector<std::thread> threads;
  for (const auto &chore : chores)
    threads.emplace_back([&] {
      // The pauses leave the children time to run.
      for (; !done; usleep(200))
        for (int i = 0; i < 3; i++) chore();
    });

  int status = 0;
  for (int round = 0; round < CHILDREN && status == 0; round++)
    status = reap(child([&] {
      alarm(60);
      stoker::log::write(STOKER_LOG_WARN, "child");
      CHECK(stoker::flags::get("queue_spin").value == "true");
      use_cache(cache, "child");
      use_cache(stoker::Cache("memory"), "own");
      use_device();
      use_module();
      pass_a_batch("private", 0);
      CHECK_STATUS(front(consumer, 0), STOKER_E_FORKED);
      CHECK_OK(push(stoker::Producer("cpu0", "q").get(), stoker::Counter::open("children").add(1)));
    }));
  dup2(saved_stderr, STDERR_FILENO);
  CHECK_EQ(status, 0);
  eventually([&] { return received == CHILDREN; });
  done = true;
  for (std::thread &thread : threads) thread.join();
  CHECK_EQ(children.load(), CHILDREN);
}

int main(int argc, char **argv) { return check_main(argc, argv); }
