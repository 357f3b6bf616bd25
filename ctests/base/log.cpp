// The log: its levels, its default sink, and a handler that fights back.
#include <fcntl.h>

#include "queue/rig.hpp"

using stoker::log::Handler;
using stoker::log::Record;

static void warn(const std::string &message) { stoker::log::write(STOKER_LOG_WARN, message); }

/// What a child that logs at every level writes to standard error, with STOKER_LOG set to `filter`.
static std::string printed_under(const char *filter) {
  std::string path = std::string(check_folder()) + "/stderr";
  CHECK_EQ(reap(child([&] {
             dup2(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600), STDERR_FILENO);
             filter ? setenv("STOKER_LOG", filter, 1) : unsetenv("STOKER_LOG");
             for (int level = STOKER_LOG_DEBUG; level <= STOKER_LOG_ERROR; level++)
               for (const char *target : {"app::io", "other"})
                 stoker::log::write(level, "%s" + std::to_string(level), target);
           })),
           0);
  return read_file(path);
}

TEST(without_a_handler_warnings_and_errors_go_to_standard_error) {
  CHECK_TEXT(printed_under(nullptr).c_str(),
             "[WARN  app::io] %s2\n[WARN  other] %s2\n[ERROR app::io] %s3\n[ERROR other] %s3\n");
}

TEST(the_environment_filters_by_level_and_target) {
  CHECK_TEXT(printed_under("OFF").c_str(), "");
  CHECK_TEXT(printed_under("error,app=info,other=off").c_str(),
             "[INFO  app::io] %s1\n[WARN  app::io] %s2\n[ERROR app::io] %s3\n");
  std::string misspelt = printed_under("debgu");
  CHECK_CONTAINS(misspelt.c_str(), "did you mean \"debug\"");
  CHECK_CONTAINS(misspelt.c_str(), "[WARN  other] %s2");
}

TEST(a_closed_standard_error_raises_no_sigpipe) {
  int fds[2];
  CHECK_EQ(pipe(fds), 0);
  close(fds[0]);
  CHECK_EQ(reap(child([&] {
             signal(SIGPIPE, SIG_DFL);
             dup2(fds[1], STDERR_FILENO);
             warn("into the void");
           })),
           0);
}

TEST(a_child_forked_in_the_middle_of_a_message_logs_its_own) {
  const std::string path = std::string(check_folder()) + "/stderr";
  int fds[2], saved = dup(STDERR_FILENO);
  CHECK_EQ(pipe(fds), 0);
  dup2(fds[1], STDERR_FILENO);
  // No pipe holds this much, so the thread keeps delivering, and holds the sink's lock, until the pipe is read.
  std::thread stuck([] { warn(std::string(2 << 20, 'x')); });
  char byte, block[1 << 16];
  const bool has_begun = read(fds[0], &byte, 1) == 1;
  const int status = reap(child([&] {
    alarm(20);
    dup2(open(path.c_str(), O_WRONLY | O_CREAT, 0600), STDERR_FILENO);
    warn("child");
  }));
  for (ssize_t count; (count = read(fds[0], block, sizeof block)) > 0 && block[count - 1] != '\n';) continue;
  stuck.join();
  dup2(saved, STDERR_FILENO);
  CHECK(has_begun && status == 0);
  CHECK_TEXT(read_file(path).c_str(), "[WARN  host] child\n");
}

TEST(a_handler_gets_whole_records_at_or_above_the_level) {
  setenv("STOKER_LOG", "error", 1);
  std::vector<std::string> seen;
  Handler handler([&](const Record &record) {
    CHECK_EQ(record.struct_size, sizeof record);
    seen.push_back(std::to_string(record.level) + record.target + record.file + std::to_string(record.line) + record.message);
  });
  CHECK_EQ(stoker::log::set_level(STOKER_LOG_INFO), STOKER_LOG_ERROR);
  stoker::log::write(STOKER_LOG_DEBUG, "unseen");
  stoker::log::write(STOKER_LOG_INFO, " caf\xe9", " app", " a.c:", 7);
  warn(" plain");
  CHECK_EQ(stoker::log::set_level(STOKER_LOG_OFF), STOKER_LOG_INFO);
  stoker::log::write(STOKER_LOG_ERROR, "unseen");
  CHECK(seen == std::vector<std::string>{"1 app a.c:7 caf\xef\xbf\xbd", "2host0 plain"});
  CHECK_ERROR(stoker_log_set_level(5, nullptr), STOKER_E_ARGUMENT, "not a log level");
  CHECK_STATUS(stoker_log_write(STOKER_LOG_OFF, nullptr, nullptr, 0, "x"), STOKER_E_ARGUMENT);
  CHECK_STATUS(stoker_log_write(STOKER_LOG_WARN, nullptr, nullptr, 0, nullptr), STOKER_E_ARGUMENT);
}

TEST(many_threads_messages_arrive_one_at_a_time_in_each_threads_order) {
  int next[4] = {};
  std::atomic<int> inside{0};
  Handler handler([&](const Record &record) {
    CHECK_EQ(++inside, 1);
    CHECK_EQ(atoi(record.message), next[record.line]++);
    inside--;
  });
  std::vector<std::thread> threads;
  for (uint32_t id = 0; id < 4; id++)
    threads.emplace_back([id] {
      for (int i = 0; i < 4000; i++) stoker::log::write(STOKER_LOG_WARN, std::to_string(i), nullptr, nullptr, id);
    });
  for (std::thread &thread : threads) thread.join();
  for (int count : next) CHECK_EQ(count, 4000);
}

TEST(the_old_handler_has_ended_when_set_handler_returns) {
  std::atomic<bool> done{false};
  stoker_log_fn quiet = [](void *, const stoker_log_record *) {};
  CHECK_OK(stoker_log_set_handler(quiet, nullptr));
  std::thread logger([&] {
    while (!done) warn("x");
  });
  for (int round = 0; round < 50; round++) {
    // 0 before the first call, 1 within a call, 2 after one, 3 once the handler is gone.
    static std::atomic<int> phase;
    phase = 0;
    stoker_log_fn slow = [](void *, const stoker_log_record *) {
      CHECK(phase.exchange(1) != 3);
      check_sleep_ms(3);
      CHECK_EQ(phase.exchange(2), 1);
    };
    CHECK_OK(stoker_log_set_handler(slow, nullptr));
    eventually([] { return phase != 0; });
    CHECK_OK(stoker_log_set_handler(quiet, nullptr));
    CHECK_EQ(phase.exchange(3), 2);
  }
  done = true;
  logger.join();
}

TEST(a_handler_can_log_and_replace_itself) {
  static std::string seen;
  stoker_log_fn first = [](void *, const stoker_log_record *record) {
    warn("inner");
    CHECK_OK(stoker_log_set_handler([](void *, const stoker_log_record *later) { (seen += " then ") += later->message; }, nullptr));
    seen += record->message;
  };
  CHECK_OK(stoker_log_set_handler(first, nullptr));
  warn("outer");
  CHECK_TEXT(seen.c_str(), "outer then inner");
}

TEST(a_handler_that_always_logs_comes_to_an_end) {
  std::string last;
  Handler handler([&](const Record &record) {
    last = record.message;
    warn("echo");
  });
  warn("shout");
  CHECK_CONTAINS(last.c_str(), "dropped 1 messages");
}

TEST(a_handler_that_wants_the_lock_of_a_thread_that_logs_does_not_deadlock) {
  std::mutex interpreter;
  std::atomic<bool> entered{false};
  std::string seen;
  Handler handler([&](const Record &record) {
    entered = true;
    std::lock_guard<std::mutex> lock(interpreter);
    seen += record.message;
  });
  interpreter.lock();
  std::thread other([] { warn("a"); });
  eventually([&] { return entered.load(); });
  warn("b");
  warn("c");
  interpreter.unlock();
  other.join();
  CHECK_TEXT(seen.c_str(), "abc");
}

TEST(polling_delivers_in_order_on_the_polling_thread_and_counts_what_it_dropped) {
  std::string seen;
  std::thread::id polling = std::this_thread::get_id();
  Handler handler([&](const Record &record) {
    CHECK(std::this_thread::get_id() == polling);
    seen += record.message;
  });
  stoker::log::set_polling(3);
  warn("0");
  std::thread([] {
    for (int i = 1; i < 10; i++) warn(std::to_string(i));
  }).join();
  CHECK_TEXT(seen.c_str(), "");
  stoker::log::Polled polled = stoker::log::poll();
  CHECK(polled.delivered == 3 && polled.dropped == 7);
  polled = stoker::log::poll();
  CHECK(polled.delivered == 0 && polled.dropped == 0);
  warn("a");
  stoker::log::set_polling(0);
  warn("b");
  CHECK_TEXT(seen.c_str(), "012ab");
}

int main(int argc, char **argv) { return check_main(argc, argv); }
