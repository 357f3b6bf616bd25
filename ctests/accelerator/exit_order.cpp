// Exits at known moments, on a plug-in that notices every call which comes too late.
#include <dlfcn.h>

#include "rig.hpp"

using namespace std::chrono_literals;

static void load_fragile_plugin() {
  // The delay gives a call that is still running time to notice the exit.
  atexit([] { check_sleep_ms(100); });
  stoker::load_plugin(FRAGILE_PLUGIN);
}

static void await_slow_call() {
  auto &calls = *static_cast<std::atomic<int> *>(dlsym(dlopen(FRAGILE_PLUGIN, RTLD_NOW), "fragile_calls"));
  while (calls == 0) check_sleep_ms(1);
}

static void exit_from_a_new_thread() {
  std::thread([] { exit(0); }).join();
}

static stoker::CompileOptions source(const char *text) {
  stoker::CompileOptions options;
  options.device = "fragile0", options.source = text;
  return options;
}

static void leave_a_build_running() {
  load_fragile_plugin();
  static_cast<void>(stoker::Module::compile(source("first"), 0ms));
  await_slow_call();
}

static stoker::Queue &leave_uploads_running() {
  load_fragile_plugin();
  auto *queue = new stoker::Queue({"fragile0", "", {sizeof(int)}, 8});
  stoker::Producer producer = queue->producer();
  for (int i = 0; i < 8; i++) stoker::require(producer.push({stoker::bytes(&i, sizeof i)}));
  return *queue;
}

TEST(main_returns_while_a_build_is_running) { leave_a_build_running(); }

TEST(a_new_thread_exits_while_a_build_is_running) { leave_a_build_running(), exit_from_a_new_thread(); }

TEST(main_returns_while_the_copy_thread_uploads) { leave_uploads_running(), await_slow_call(); }

TEST(a_new_thread_exits_while_the_copy_thread_uploads) {
  leave_uploads_running(), await_slow_call(), exit_from_a_new_thread();
}

TEST(an_exit_handler_is_refused_a_build) {
  atexit([] { CHECK_THROWS(stoker::Module(source("second")), STOKER_E_STATE, "exiting"); });
  leave_a_build_running();
}

TEST(an_exit_handler_gets_the_batches_that_had_yet_to_be_uploaded) {
  static stoker::Queue *queue;
  setenv("FRAGILE_COPIES_ARE_SAFE", "1", 1);
  atexit([] {
    stoker::Producer producer = queue->producer();
    stoker::Consumer consumer = queue->consumer();
    for (int i = 0; i < 20; i++) {
      const stoker::Batch batch = consumer.front();
      CHECK(batch && *static_cast<int *>(batch[0].data) == i);
      consumer.pop();
      const int later = i + 8;
      stoker::require(producer.push({stoker::bytes(&later, sizeof later)}));
    }
  });
  queue = &leave_uploads_running();
}

// A kernel that counts its runs, with so many of them pending that they would outlast any exit.
static std::atomic<int> runs;

static stoker::Tensor leave_kernels_pending(const stoker::Channel &channel, int count) {
  const stoker::Registration slow({"Slow", [](const stoker::OpCall &call) {
                                     runs++, check_sleep_ms(10);
                                     *call.output<float>(0) = *call.input<float>(0) + 1;
                                   }});
  stoker::Tensor x = channel.scalar(0.0f);
  for (int i = 0; i < count; i++) x = channel.apply(stoker::Op("Slow"), {x});
  return x;
}

static void check_that_no_kernel_starts() {
  const int before = runs;
  check_sleep_ms(200);
  // One may have been about to begin.
  CHECK(runs <= before + 1);
}

TEST(the_cpu_runs_pending_operators_only_while_an_exit_handler_waits_for_them) {
  static stoker::Tensor *wanted;
  atexit(check_that_no_kernel_starts);
  atexit([] { CHECK(wanted->item<float>() == 10); });
  atexit(check_that_no_kernel_starts);
  const stoker::Channel channel("cpu");
  wanted = new stoker::Tensor(leave_kernels_pending(channel, 10));
  leave_kernels_pending(channel, 1000);
}

TEST(an_exit_handler_that_waits_where_the_library_cannot_see_it_does_not_hang) {
  atexit([] {
    while (runs < 20) check_sleep_ms(5);
  });
  leave_kernels_pending(stoker::Channel("cpu"), 20);
}

TEST(a_kernel_may_call_exit) {
  const stoker::Registration quit({"Quit", [](const stoker::OpCall &) { exit(0); }});
  const stoker::Channel channel("cpu");
  channel.apply(stoker::Op("Quit"), {channel.scalar(0.0f)}).item<float>();
  FAIL("the kernel returned");
}

TEST(the_end_of_the_main_thread_alone_is_no_exit) {
  load_fragile_plugin();
  std::thread([] { check_sleep_ms(100), stoker::Module(source("first")), exit(0); }).detach();
  pthread_exit(nullptr);
}

int main(int argc, char **argv) { return check_main(argc, argv); }
