// Files that are replaced atomically: checkpoints, bundles and traces. This runs on the library with fault hooks.
#include "cache/fixtures.hpp"

static const std::function<void(const string &)> WRITERS[] = {
    [](const string &path) {
      const stoker::Channel channel("cpu");
      const stoker::Scope scope(channel);
      scope.set("x", channel.scalar(1.0f));
      scope.save(path);
    },
    [](const string &path) {
      const Cache cache("memory");
      put(cache, 1);
      cache.export_bundle(path);
    },
    [](const string &path) { stoker::profile::start(), stoker::profile::stop().save(path); },
};

// Returns how the writer ended.
static int replace(const std::function<void(const string &)> &writer, const char *fault) {
  write_file(scratch("file"), "old");
  return Child([&] { setenv("STOKER_FAULT", fault, 1), writer(scratch("file")); }).wait();
}

TEST(a_killed_writer_leaves_the_old_file_and_no_other) {
  for (const auto &writer : WRITERS) {
    for (const char *fault : {"sys.file.write:kill", "sys.file.sync:kill", "sys.file.link:kill"}) {
      CHECK_EQ(replace(writer, fault), SIGKILL);
      CHECK(read_file(scratch("file")) == "old" && files_in(check_folder()).size() == 1);
    }
  }
}

TEST(a_file_system_without_unnamed_files_works_too) {
  for (const auto &writer : WRITERS) {
    CHECK_EQ(replace(writer, "file.unnamed:95"), 0);
    CHECK(read_file(scratch("file")).size() > 3 && files_in(check_folder()).size() == 1);
  }
}

TEST(a_failed_stat_does_not_make_a_private_file_public) {
  write_file(scratch("file"), "old");
  fs::permissions(scratch("file"), fs::perms(0600));
  umask(022);
  setenv("STOKER_FAULT", "sys.file.stat:5:1", 1);
  CHECK_THROWS(WRITERS[0](scratch("file")), STOKER_E_IO, "file");
  WRITERS[0](scratch("file"));
  CHECK_EQ(fs::status(scratch("file")).permissions(), 0600);
}

int main(int argc, char **argv) { return check_main(argc, argv); }
