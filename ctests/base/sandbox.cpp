// Where shutting a listener down wakes nobody, as under gVisor, a release still ends its thread and frees its name.
#include <sys/epoll.h>
#include <sys/socket.h>

#include "queue/rig.hpp"

// The library calls these in place of the C library's.
extern "C" int shutdown(int, int) noexcept { return 0; }

// Without its timeout, the group server's wait ends only if something wakes it.
extern "C" int epoll_wait(int poller, epoll_event *events, int most, int) {
  return epoll_pwait(poller, events, most, -1, nullptr);
}

// Lets a new thread reach its wait.
static void settle() { check_sleep_ms(50); }

TEST(a_shared_queues_name_is_free_after_its_release) {
  for (int turn = 0; turn < 2; turn++) {
    stoker_queue owner = create(2, STOKER_QUEUE_SHARED);
    settle();
    CHECK_OK(stoker_release(owner));
  }
}

TEST(a_counters_name_is_free_after_its_release) {
  for (int turn = 0; turn < 2; turn++) {
    stoker_counter counter;
    CHECK_OK(stoker_counter_create("steps", 0, &counter));
    settle();
    CHECK_OK(stoker_release(counter));
  }
}

TEST(a_group_servers_port_is_free_after_its_release) {
  stoker_group_server_options options{};
  options.struct_size = sizeof options;
  for (int turn = 0; turn < 2; turn++) {
    stoker_group_server server;
    uint32_t port;
    CHECK_OK(stoker_group_serve(&options, &server, &port));
    options.port = port;
    settle();
    CHECK_OK(stoker_release(server));
  }
}

int main(int argc, char **argv) { return check_main(argc, argv); }
