// Loading plug-ins, good and bad. Each is a copy of odd_plugin.c under a name that chooses how it behaves.
#include <dlfcn.h>

#include <filesystem>
#include <fstream>

#include "rig.hpp"

using namespace rig;
namespace fs = std::filesystem;

namespace {

std::string offer(const std::string &name, const char *file = ODD_PLUGIN) {
  fs::path path = fs::path(check_folder()) / (name + ".so");
  fs::create_directories(path.parent_path());
  fs::copy_file(file, path);
  return path;
}

stoker_status load(const std::string &path) { return stoker_plugin_load(path.c_str(), nullptr); }

void search(const std::string &folders) { CHECK_OK(stoker_flag_set("DEVICE_PATH", folders.c_str())); }

int &variable(const std::string &plugin, const char *name) {
  void *library = dlopen(plugin.c_str(), RTLD_NOW | RTLD_NOLOAD);
  CHECK(library != nullptr);
  return *static_cast<int *>(dlsym(library, name));
}

void check_works(const char *device) {
  stoker_stream stream = new_stream(device);
  CHECK(download(stream, filled(stream, 100000, 3), 100000) == Bytes(100000, 3));
}

size_t count(const char *type) {
  size_t count;
  CHECK_OK(stoker_device_count(type, &count));
  return count;
}

}  // namespace

TEST(loading_a_plugin_again_changes_nothing) {
  const std::string path = offer("a 'folder'/twice"), link = std::string(check_folder()) + "/link.so";
  stoker_device_id id;
  CHECK_OK(stoker_plugin_load(path.c_str(), &id));
  CHECK(id.type_name == std::string("twice") && id.index == -1);
  stoker_stream stream = new_stream("twice1");
  stoker_buffer buffer = filled(stream, 10, 1);

  fs::create_symlink(path, link);
  std::thread others[] = {std::thread([&] { CHECK_OK(load(path)); }), std::thread([&] { CHECK_OK(load(link)); })};
  for (std::thread &other : others) other.join();
  CHECK_EQ(variable(path, "odd_starts"), 1);
  CHECK_EQ(statistics("twice1").buffers, 1);
  CHECK(download(stream, buffer, 10) == Bytes(10, 1));
  CHECK_ERROR(load(offer("twice")), STOKER_E_EXISTS, path.c_str());
}

TEST(shorter_and_longer_tables_work) {
  for (const char *name : {"shorter", "longer"}) {
    CHECK_OK(load(offer(name)));
    check_works(name);
  }
  stoker_device_properties properties{};
  properties.struct_size = sizeof properties;
  CHECK_OK(stoker_device_get_properties("shorter", &properties));
  CHECK_TEXT(properties.name, "shorter");
}

TEST(each_fault_is_named_and_spares_the_other_plugins) {
  const struct { const char *name; stoker_status status; const char *message; } faults[] = {
      {"future", STOKER_E_UNSUPPORTED, "major version 2"},
      {"copyless", STOKER_E_ARGUMENT, "required entry copy"},
      {"halfway", STOKER_E_ARGUMENT, "has stream_create but lacks stream_destroy"},
      {"burning", STOKER_E_UNAVAILABLE, "start failed: the card is on fire"},
      {"null", STOKER_E_ARGUMENT, "returned NULL"},
      {"unsized", STOKER_E_ARGUMENT, "struct_size is 0"},
      {"nameless", STOKER_E_ARGUMENT, "type_name"},
      {"gpu", STOKER_E_ARGUMENT, "reserved"},
      {"cuda", STOKER_E_ARGUMENT, "reserved"},
      {"npu2", STOKER_E_ARGUMENT, "final digit"},
  };
  for (const auto &fault : faults) {
    const std::string path = offer(fault.name);
    CHECK_ERROR(load(path), fault.status, fault.message);
    CHECK_CONTAINS(stoker_last_error(), path.c_str());
  }
  const std::string cut = offer("cut"), text = offer("text", __FILE__);
  fs::resize_file(cut, 5000);
  CHECK_ERROR(load(cut), STOKER_E_UNAVAILABLE, "not a whole shared library");
  CHECK_ERROR(load(text), STOKER_E_UNAVAILABLE, "not a whole shared library");
  CHECK_ERROR(load(offer("ordinary", ORDINARY_LIBRARY)), STOKER_E_ARGUMENT, "does not export stoker_plugin_entry");
  CHECK_ERROR(load(cut + ".absent"), STOKER_E_NOT_FOUND, "does not exist");

  static int warnings;
  CHECK_OK(stoker_log_set_handler([](void *, const stoker_log_record *) { warnings++; }, nullptr));
  offer("working");
  search(check_folder());
  check_works("working");
  stoker_device_id id;
  CHECK_ERROR(stoker_device_resolve("future", &id), STOKER_E_NOT_FOUND, "major version 2");
  CHECK_ERROR(stoker_device_resolve("burning0", &id), STOKER_E_UNAVAILABLE, "on fire");
  // Once for each file that will not load. `burning` loads, and fails only when it is started.
  CHECK_EQ(warnings, std::size(faults) - 1 + 3);
}

TEST(plugins_in_the_path_start_only_when_used) {
  const std::string used = offer("one/used"), unused = offer("two/unused");
  const std::string folder = check_folder();
  setenv("STOKER_DEVICE_PATH", (folder + "/absent:" + folder + "/one:" + folder + "/two").c_str(), 1);
  check_works("used");
  CHECK(variable(used, "odd_starts") == 1 && variable(unused, "odd_starts") == 0);
  CHECK_OK(load("unused.so"));
  CHECK_EQ(variable(unused, "odd_starts"), 1);
}

TEST(the_working_directory_is_never_searched) {
  const std::string path = offer("planted");
  offer("stoker/devices/planted");
  CHECK_EQ(chdir(check_folder()), 0);
  CHECK_OK(stoker_log_set_level(STOKER_LOG_OFF, nullptr));
  for (const char *folders : {"", ":", ".", "/absent::", "/absent:."}) {
    setenv("STOKER_DEVICE_PATH", folders, 1);
    CHECK_EQ(count("planted"), 0);
    CHECK_STATUS(load("planted.so"), STOKER_E_NOT_FOUND);
  }
  CHECK_ERROR(stoker_flag_set("DEVICE_PATH", "stoker/devices"), STOKER_E_ARGUMENT, "absolute");
  CHECK(dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD) == nullptr);
  CHECK_OK(load("./planted.so"));
}

TEST(the_best_device_is_an_accelerator_that_is_there) {
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  const std::string unplugged = offer("unplugged");
  offer("emulated");
  offer("burning");
  search(check_folder());
  CHECK(resolve("xpux") == "cpu0");
  CHECK_EQ(variable(unplugged, "odd_starts"), 0);
  offer("accelerator");
  CHECK(resolve("xpux") == "accelerator0");
  in_child([] { CHECK(resolve("xpux") == "cpu0"); });
}

TEST(optional_entries_are_used_where_they_exist_and_done_without_where_not) {
  for (const std::string type : {"complete", "streaming"}) {
    const std::string path = offer(type), first = type + "0", second = type + "1";
    CHECK_OK(load(path));
    stoker_stream here = new_stream(first.c_str()), there = new_stream(second.c_str());
    stoker_buffer source = filled(there, 100, 8), destination = allocate(here, 100);
    CHECK_OK(stoker_buffer_copy(here, destination, 0, source, 0, 100, WAIT));
    CHECK(download(here, destination, 100) == Bytes(100, 8));
    CHECK_OK(stoker_device_sync(first.c_str(), STOKER_FOREVER));
    uint64_t free = 0;
    stoker_device_get_free_memory(second.c_str(), &free);
    CHECK_EQ(free, type == "complete" ? 1001 : 0);
    CHECK_EQ(variable(path, "odd_optional_calls"), type == "complete" ? 15 : 0);
    stoker_stream wrapped;
    CHECK_ERROR(stoker_stream_wrap(first.c_str(), &free, &wrapped), STOKER_E_UNSUPPORTED, "no stream_wrap entry");
  }
}

TEST(an_asynchronous_failure_reaches_every_wait_on_its_stream) {
  const std::string path = offer("flaky");
  CHECK_OK(load(path));
  stoker_stream stream = new_stream("flaky");
  stoker_event event = new_event("flaky");
  stoker_buffer buffer = allocate(stream, 1);
  variable(path, "odd_copies_until_failure") = 0;
  CHECK_OK(stoker_buffer_write(stream, buffer, 0, "x", 1, 0));
  CHECK_OK(stoker_stream_record(stream, event));
  static std::atomic<bool> told;
  auto callback = [](void *, stoker_status status) {
    CHECK_ERROR(status, STOKER_E_DEVICE, "a bus fault");
    told = true;
  };
  CHECK_OK(stoker_stream_add_callback(stream, callback, nullptr));
  CHECK_ERROR(stoker_stream_sync(stream, WAIT), STOKER_E_DEVICE, "flaky0: copy failed: a bus fault");
  CHECK_ERROR(stoker_event_sync(event, WAIT), STOKER_E_DEVICE, "a bus fault");
  CHECK_ERROR(stoker_device_sync("flaky", WAIT), STOKER_E_DEVICE, "a bus fault");
  CHECK_ERROR(stoker_buffer_write(stream, buffer, 0, "x", 1, 0), STOKER_E_DEVICE, "a bus fault");
  await([] { return told.load(); });

  CHECK_OK(stoker_release(buffer));
  CHECK_OK(stoker_release(stream));
  check_works("flaky");
  await([] { return stoker_device_sync("flaky", WAIT) == STOKER_OK; });
}

TEST(defragmenting_that_fails_at_any_copy_loses_nothing) {
  const std::string path = offer("flaky");
  CHECK_OK(load(path));
  stoker_stream stream = new_stream("flaky");
  for (int copies = 0;; copies++) {
    std::vector<stoker_buffer> kept = fragment(stream);
    variable(path, "odd_copies_until_failure") = copies;
    stoker_status status = stoker_pool_defragment("flaky", STOKER_POOL_DEVICE, WAIT, nullptr);
    variable(path, "odd_copies_until_failure") = -1;
    check_fragments(stream, kept);
    CHECK_OK(stoker_device_sync("flaky", WAIT));
    for (stoker_buffer buffer : kept) CHECK_OK(stoker_release(buffer));
    CHECK_OK(stoker_pool_coalesce("flaky", STOKER_POOL_DEVICE, WAIT, nullptr));
    CHECK_EQ(statistics("flaky").reserved, 0);
    if (status == STOKER_OK) {
      CHECK(copies >= 2);
      break;
    }
    CHECK_ERROR(status, STOKER_E_DEVICE, "a bus fault");
  }
}

int main(int argc, char **argv) { return check_main(argc, argv); }
