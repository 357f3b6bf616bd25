// Queues that other processes feed: names, memory, descriptors, and what is not trusted.
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <random>
#include <sstream>

#include "queue/rig.hpp"

constexpr uint32_t SHARED = STOKER_QUEUE_SHARED;

static void feed(uint64_t batches) {
  stoker::Handle producer(open_producer());
  for (uint64_t i = 0; i < batches; i++) {
    Slot slot = reserve(producer.get());
    CHECK_OK(commit(producer.get(), slot, slot.sequence + 1));
  }
}

static bool is_root(const char *needed_for) {
  if (geteuid() == 0) return true;
  // Root is a privilege that a hosted runner may lack, and not a tool that could be fetched.
  printf("skipped: %s needs root\n", needed_for);
  return false;
}

TEST(forked_and_separately_started_processes_and_threads_feed_one_queue) {
  pid_t started = child([] { execl("/proc/self/exe", "worker", "--feed", static_cast<char *>(nullptr)); });
  stoker_queue owner = create(4, SHARED), consumer = open_consumer();
  pid_t forked = child([] {
    std::thread other(feed, 5000);
    feed(5000);
    other.join();
  });
  std::thread thread(feed, 5000);
  for (uint64_t i = 0; i < 20000; i++) CHECK_NEXT(consumer, i, i + 1);
  thread.join();
  CHECK_OK(stoker_queue_shutdown(owner, SOON));
  CHECK_STATUS(front(consumer), STOKER_CLOSED);
  CHECK(reap(started) == 0 && reap(forked) == 0);
}

TEST(a_child_inherits_a_mapped_batch_as_it_was_although_its_slot_is_reused) {
  for (uint32_t flags : {SHARED, 0u}) {
    stoker::Handle owner(create(1, flags)), producer(open_producer());
    stoker::Consumer consumer("cpu", "q");
    CHECK_ERROR(stoker_queue_pin(consumer.get(), "nonesuch0"), STOKER_E_NOT_FOUND, "nonesuch");
    CHECK_STATUS(stoker_queue_pin(consumer.get(), "cpu"), flags ? STOKER_OK : STOKER_E_STATE);
    stoker_array column;
    stoker_handle hold = 0;
    CHECK_ERROR(stoker_queue_take_mapped(consumer.get(), &column, 1, &hold), STOKER_E_STATE, "call front first");
    for (uint64_t value : {7, 8}) {
      CHECK_OK(push(producer.get(), value));
      CHECK(consumer.front());
      stoker::HeldBatch batch = consumer.take_mapped();
      int gate[2];
      CHECK_EQ(pipe(gate), 0);
      pid_t reader = child([&] {
        char go;
        CHECK_EQ(read(gate[0], &go, 1), 1);
        CHECK_EQ(value_of(batch[0]), value);
        memset(batch[0].data, 0, batch[0].size);
        batch.release();
      });
      CHECK_STATUS(push(producer.get(), 0, 0, 0), STOKER_TIMEOUT);
      batch.release();
      CHECK_OK(push(producer.get(), 99));
      CHECK_EQ(write(gate[1], "!", 1), 1);
      CHECK_EQ(reap(reader), 0);
      CHECK_NEXT(consumer.get(), 2 * (value - 7) + 1, 99);
      close(gate[0]), close(gate[1]);
    }
  }
}

TEST(a_child_gets_a_copy_of_a_slot_that_it_would_not_inherit) {
  stoker_queue owner = create(2, SHARED | STOKER_QUEUE_LAZY), consumer = open_consumer(), producer = open_producer();
  CHECK_OK(push(producer, 7));
  stoker_array column;
  CHECK_OK(stoker_queue_front(consumer, &column, 1, 0, nullptr));
  stoker::Handle copied = stoker::copy_on_fork(column.data, column.size);
  CHECK_EQ(reap(child([&] {
             CHECK_EQ(value_of(column), 7u);
             memset(column.data, 0, column.size);
           })),
           0);
  CHECK_EQ(value_of(column), 7u);
  copied.release();
  for (stoker_queue each : {producer, consumer, owner}) CHECK_OK(stoker_release(each));
}

TEST(an_unpublished_queue_is_opened_by_its_descriptor_and_only_from_another_process) {
  stoker_queue owner = create(2, SHARED | STOKER_QUEUE_UNPUBLISHED), consumer = open_consumer(), refused = 0;
  int32_t descriptor = -1;
  CHECK_EQ(stoker_queue_get_descriptor(create(1, SHARED, 8, "published"), &descriptor), STOKER_E_STATE);
  CHECK_OK(stoker_queue_get_descriptor(owner, &descriptor));
  CHECK_EQ(stoker_queue_open_descriptor(descriptor, &refused), STOKER_E_PEER);
  // This duplicate stays open, since closing it would release the owner's lock.
  const int inherited = dup(descriptor);
  CHECK_EQ(reap(child([=] {
             CHECK(!stoker::Queue::find("cpu", "q"));
             stoker::Producer producer = stoker::Producer::from_descriptor(inherited);
             close(inherited);
             CHECK_OK(push(producer.get(), 7));
           })),
           0);
  CHECK_NEXT(consumer, 0, 7);
}

TEST(another_process_sees_the_state_can_fail_the_queue_and_loads_no_driver) {
  stoker_queue owner = create(3, SHARED), consumer = open_consumer();
  create(1, 0, 8, "unshared");
  CHECK_EQ(reap(child([] {
             stoker_queue producer = open_producer(), other = 0;
             const int64_t shape[2] = {2, 1};
             const int32_t values[2] = {5, 6};
             stoker_array column = stoker::array(values, shape);
             CHECK_OK(stoker_queue_push(producer, &column, 1, 0, 0));
             CHECK(state_of(producer).size == 1 && stoker::Queue::find("cpu0", "q")->producers == 1);
             CHECK(!stoker::Queue::find("", "unshared") && !stoker::Queue::find("gpu", "q"));
             CHECK_ERROR(stoker_queue_open("cpu", "q", STOKER_QUEUE_CONSUMER, 0, &other), STOKER_E_UNSUPPORTED, "owner's process");
             size_t bytes = 8;
             stoker_queue_options same = options_for("q", &bytes, 1, SHARED);
             CHECK_ERROR(stoker_queue_create(&same, &other), STOKER_E_EXISTS, "has that name");
             CHECK_OK(stoker_queue_fail(producer, std::string(10000, 'e').c_str()));
             CHECK(!contains(read_file("/proc/self/maps"), "libcuda"));
           })),
           0);
  stoker_array column;
  CHECK_OK(stoker_queue_front(consumer, &column, 1, 0, nullptr));
  CHECK(column.dtype == STOKER_DTYPE_INT32 && column.rank == 2 && column.shape[0] == 2 && column.size == 8);
  CHECK_OK(stoker_queue_pop(consumer));
  CHECK_ERROR(front(consumer), STOKER_E_PEER, std::string(10000, 'e').c_str());
  CHECK_OK(stoker_queue_shutdown(owner, SOON));
}

TEST(namespaces_and_slurm_jobs_keep_names_apart) {
  std::string job = check_folder();
  unsetenv("STOKER_NAMESPACE");
  setenv("SLURM_JOB_ID", job.c_str(), 1);
  create(1, SHARED);
  CHECK_EQ(reap(child([&] {
             CHECK(stoker::Queue::find("", "q"));
             setenv("SLURM_JOB_ID", (job + "2").c_str(), 1);
             CHECK(!stoker::Queue::find("", "q"));
             setenv("SLURM_JOB_ID", job.c_str(), 1);
             stoker::flags::set("namespace", job + "3");
             CHECK(!stoker::Queue::find("", "q"));
             create(1, SHARED);
           })),
           0);
}

TEST(a_name_is_free_on_release_whatever_children_were_forked) {
  for (int round = 0; round < 30; round++) {
    stoker::Handle owner(create(1, SHARED));
    child([] { pause(); });
  }
}

TEST(a_reset_waits_for_another_process_to_return_its_slot) {
  stoker_queue owner = create(1, SHARED), consumer = open_consumer();
  Signal reserved, was_reset;
  pid_t worker = child([&] {
    stoker::Handle producer(open_producer());
    Slot stale = reserve(producer.get());
    reserved.send();
    was_reset.await();
    CHECK_OK(commit(producer.get(), stale, 99));
    CHECK_OK(push(producer.get(), 1));
  });
  reserved.await();
  CHECK_OK(stoker_queue_reset(owner, 50));
  CHECK_STATUS(push(open_producer(), 2, 0, 150), STOKER_TIMEOUT);
  was_reset.send();
  CHECK_EQ(reap(worker), 0);
  CHECK_NEXT(consumer, 50, 1);
}

TEST(a_hundred_workers_and_thousand_batches_each_fit_in_64_descriptors) {
  rlimit limit{64, 64};
  CHECK_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
  size_t at_start = count_entries("/proc/self/fd"), threads = count_entries("/proc/self/task");
  stoker_queue owner = create(256, SHARED), consumer = open_consumer();
  size_t with_queue = count_entries("/proc/self/fd");
  for (int i = 0; i < 100; i++)
    child([] {
      open_producer();
      feed(CHECK_TURNS(1000));
      pause();
    });
  for (uint64_t i = 0; i < CHECK_TURNS(100000); i++) CHECK_NEXT(consumer, i, i + 1);
  eventually([&] { return state_of(owner).producers == 100 && count_entries("/proc/self/fd") == with_queue; });
  CHECK(stoker_release(consumer) == STOKER_OK && stoker_release(owner) == STOKER_OK);
  eventually([&] { return count_entries("/proc/self/fd") == at_start && count_entries("/proc/self/task") == threads; });
  CHECK(!contains(read_file("/proc/self/maps"), "stoker-queue"));
}

TEST(a_256_mib_ring_works_beside_a_16_mib_dev_shm_and_leaves_no_file_there) {
  bool isolated = unshare(geteuid() == 0 ? CLONE_NEWNS : CLONE_NEWNS | CLONE_NEWUSER) == 0 &&
                  mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
                  mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=16m") == 0;
  if (!isolated) printf("cannot mount a small /dev/shm here, so the machine's own is used\n");
  stoker::Queue queue({"cpu", "q", {64 << 20}, 4, SHARED});
  CHECK_EQ(reap(child([] {
             stoker::Producer producer("", "q");
             for (int i = 0; i < 4; i++) {
               stoker::Batch slot = producer.reserve();
               memset(slot[0].data, i + 1, slot[0].size);
               stoker::require(producer.commit(slot));
             }
           })),
           0);
  CHECK_EQ(queue.state().size, 4);
  CHECK_CONTAINS(read_file("/proc/self/maps").c_str(), "/memfd:stoker-queue");
  CHECK(!isolated || count_entries("/dev/shm") == 2);
}

TEST(memory_that_cannot_be_reserved_fails_creation_with_the_bytes_needed) {
  size_t vast = size_t{1} << 46, large = 8 << 20;
  stoker_queue owner = 0;
  stoker_queue_options options = options_for("q", &vast, 1, SHARED);
  CHECK_ERROR(stoker_queue_create(&options, &owner), STOKER_E_MEMORY, "it needs 70368744");
  CHECK_CONTAINS(stoker_last_error(), "has room for");
  rlimit limit{1 << 20, 1 << 20};
  CHECK_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
  options.column_bytes = &large;
  CHECK_ERROR(stoker_queue_create(&options, &owner), STOKER_E_MEMORY, "ulimit -f");
  create(1, SHARED);
}

/// The address of the first socket on which this process listens.
static std::pair<sockaddr_un, socklen_t> own_address() {
  for (int fd = 3; fd < 64; fd++) {
    sockaddr_un address{};
    socklen_t length = sizeof address;
    if (getsockname(fd, reinterpret_cast<sockaddr *>(&address), &length) == 0 && !memcmp(address.sun_path, "\0stoker/", 8))
      return {address, length};
  }
  FAIL("the queue has no socket");
}

TEST(another_user_is_refused_in_both_directions) {
  if (!is_root("becoming another user")) return;
  Log log;
  stoker_queue owner = create(1, SHARED), endpoint = 0;
  const auto own = own_address();
  const sockaddr *address = reinterpret_cast<const sockaddr *>(&own.first);
  CHECK_EQ(reap(child([&] {
             CHECK_EQ(setuid(65534), 0);
             CHECK(!stoker::Queue::find("", "q"));
             int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
             char byte;
             CHECK_EQ(connect(fd, address, own.second), 0);
             CHECK_EQ(read(fd, &byte, 1), 0);
           })),
           0);
  eventually([&] { return log.has("which belongs to user 65534"); });

  CHECK_OK(stoker_release(owner));
  Signal listening;
  child([&] {
    CHECK_EQ(setuid(65534), 0);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    CHECK(bind(fd, address, own.second) == 0 && listen(fd, 8) == 0);
    listening.send();
    pause();
  });
  listening.await();
  CHECK_ERROR(stoker_queue_open("cpu0", "q", STOKER_QUEUE_PRODUCER, SOON, &endpoint), STOKER_E_PEER, "of user 65534");
}

/// The words of this process's one shared segment.
static std::pair<uint64_t *, uint64_t *> segment() {
  std::istringstream maps(read_file("/proc/self/maps"));
  void *start, *end;
  for (std::string line; std::getline(maps, line);)
    if (contains(line, "stoker-queue") && sscanf(line.c_str(), "%p-%p", &start, &end) == 2)
      return {static_cast<uint64_t *>(start), static_cast<uint64_t *>(end)};
  FAIL("no segment is mapped");
}

TEST(a_size_rank_or_shape_that_a_worker_corrupts_after_its_commit_is_never_shown) {
  create(8, SHARED, 4096);
  stoker_queue consumer = open_consumer();
  const std::pair<int, uint64_t> corruptions[] = {{0, 4097}, {1, 1u << 31}, {1, uint64_t{77} << 32 | 1}, {2, 1 << 30}};
  CHECK_EQ(reap(child([&] {
             stoker::Producer producer("", "q");
             std::vector<uint8_t> data(4096);
             int64_t shape[1] = {3001};
             for (auto [word, value] : corruptions) {
               // A record is the size, then the dtype and rank, then the shape. Plain bytes have only the size to check.
               shape[0]++;
               const auto column = word == 0 ? stoker::bytes(data.data(), shape[0]) : stoker::array(data.data(), shape);
               stoker::require(producer.push({column}));
               std::find(segment().first, segment().second, shape[0])[word] = value;
             }
             CHECK_OK(push(producer.get(), 5));
           })),
           0);
  for (size_t i = 0; i < std::size(corruptions); i++)
    CHECK_ERROR(front(consumer), STOKER_E_PEER, "damaged in shared memory");
  CHECK_NEXT(consumer, 4, 5);
}

TEST(random_damage_to_the_segment_never_crashes_or_hangs_either_side) {
  stoker::log::set_level(STOKER_LOG_OFF);
  for (uint64_t seed = 0; seed < 150; seed++) {
    stoker::Handle owner(create(4, SHARED | (seed % 2 ? STOKER_QUEUE_REDO : 0))), consumer(open_consumer());
    auto [start, end] = segment();
    auto inside = [start = start, end = end](const stoker_array &column) {
      return column.size <= 64 && column.data >= start && static_cast<char *>(column.data) + 64 <= static_cast<void *>(end);
    };
    auto fill = [](stoker_queue producer) {
      for (Slot slot; stoker_queue_reserve(producer, &slot.column, 1, 0, nullptr) == STOKER_OK && slot.sequence < 3; slot.sequence++)
        commit(producer, slot, 1);
    };
    stoker::Handle producer(open_producer());
    CHECK_EQ(reap(child([&] {
               stoker::Handle worker(open_producer());
               fill(worker.get());
               // Words in use are the ones that matter, and their neighbours.
               std::mt19937_64 random(seed);
               auto [word, last] = segment();
               for (; word + 2 < last; word++)
                 if (*word && random() % 8 == 0) word[random() % 2] ^= random() % 2 ? random() : 1ull << random() % 20;
               fill(worker.get());
               stoker_queue again = 0;
               worker.release();
               CHECK(stoker_queue_open("cpu0", "q", STOKER_QUEUE_PRODUCER, 0, &again) != STOKER_E_INTERNAL);
             })),
             0);
    for (int step = 0; step < 12; step++) {
      stoker_array column;
      stoker_status status = stoker_queue_front(consumer.get(), &column, 1, 0, nullptr);
      CHECK(status != STOKER_E_INTERNAL);
      if (status == STOKER_OK) CHECK(inside(column) && stoker_queue_pop(consumer.get()) == STOKER_OK);
      if (step % 4 == 0) fill(producer.get());
      if (step == 6 && seed % 10 == 0) CHECK(stoker_queue_reset(owner.get(), 0) != STOKER_E_INTERNAL);
      if (step == 9) CHECK(stoker_queue_shutdown(owner.get(), 0) != STOKER_E_INTERNAL);
    }
    CHECK_CONTAINS(owner.describe().c_str(), "capacity");
  }
}

int main(int argc, char **argv) {
  if (argc == 2 && strcmp(argv[1], "--feed") == 0) return feed(5000), 0;
  return check_main(argc, argv);
}
