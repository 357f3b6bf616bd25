// What the queue does not do: allocate, call the kernel, or run while idle.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "queue/rig.hpp"

static thread_local size_t allocations;

extern "C" {
void *__libc_malloc(size_t);
void *__libc_calloc(size_t, size_t);
void *__libc_realloc(void *, size_t);
void *malloc(size_t size) noexcept { return allocations++, __libc_malloc(size); }
void *calloc(size_t count, size_t size) noexcept { return allocations++, __libc_calloc(count, size); }
void *realloc(void *old, size_t size) noexcept { return allocations++, __libc_realloc(old, size); }
}

/// From here on, any system call but the process's exit kills it.
static void forbid_system_calls() {
  sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
  };
  sock_fprog program{4, rules};
  CHECK_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  CHECK_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

TEST(batches_and_polls_make_no_allocation_and_no_system_call) {
  for (uint32_t flags : {0, STOKER_QUEUE_SHARED}) {
    pid_t pid = child([&] {
      create(2, flags);
      stoker_queue producer = open_producer(), consumer = open_consumer();
      CHECK(allocations > 0);
      // The thread's first message gets its storage.
      CHECK_STATUS(front(consumer, 0), STOKER_TIMEOUT);
      forbid_system_calls();
      allocations = 0;
      for (uint64_t i = 0; i < 20000; i += 2) {
        CHECK_OK(push(producer, i, STOKER_BATCH_LAST));
        CHECK_OK(commit(producer, reserve(producer), i + 1));
        CHECK_STATUS(push(producer, 0, 0, 0), STOKER_TIMEOUT);
        CHECK_NEXT(consumer, i, i);
        CHECK_STATUS(front(consumer), STOKER_END);
        CHECK_NEXT(consumer, i + 1, i + 1);
        CHECK_STATUS(front(consumer, 0), STOKER_TIMEOUT);
      }
      _exit(allocations == 0 ? 0 : 3);
    });
    CHECK_EQ(reap(pid), 0);
  }
}

TEST(a_waiter_on_an_idle_queue_is_not_scheduled_at_all) {
  create(1);
  stoker_queue consumer = open_consumer();
  std::atomic<long> waiter_id{0};
  std::thread waiter([&] {
    waiter_id = syscall(SYS_gettid);
    CHECK_OK(front(consumer, STOKER_FOREVER));
  });
  eventually([&] { return waiter_id != 0; });
  std::string path = "/proc/self/task/" + std::to_string(waiter_id) + "/status";
  auto switches = [&] {
    std::string status = read_file(path);
    return status.substr(status.find("voluntary_ctxt_switches"));
  };
  eventually([&] {
    std::string before = switches();
    check_sleep_ms(500);
    return contains(read_file(path), "(sleeping)") && switches() == before;
  });
  CHECK_OK(push(open_producer(), 1));
  waiter.join();
}

int main(int argc, char **argv) { return check_main(argc, argv); }
