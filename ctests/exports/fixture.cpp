#include "fixture.hpp"

#include <fcntl.h>

#include <deque>
#include <sstream>

std::vector<Recipe> &recipes() {
  static std::vector<Recipe> all;
  return all;
}

void confine_to(const char *folder) {
  for (const char *name : {"STOKER_GROUP_SERVER", "STOKER_GROUP_TOKEN", "MASTER_ADDR", "WORLD_SIZE", "RANK"})
    unsetenv(name);
  CHECK_EQ(chdir(folder), 0);
  // Fixtures are destroyed with work pending, which causes expected warnings.
  CHECK_OK(stoker_log_set_level(STOKER_LOG_ERROR, nullptr));
}

void load_plugins() {
  CHECK_OK(stoker_plugin_load(PLUGINS "/slow.so", nullptr));
  CHECK_OK(stoker_plugin_load(PLUGINS "/complete.so", nullptr));
}

uint64_t Location::get() const {
  uint64_t value = 0;
  std::memcpy(&value, address, part->size);
  return value;
}

void Location::set(uint64_t value) const { std::memcpy(address, &value, part->size); }

// A callback may come after its fixture has gone.
static std::atomic<int> *leaked_counter() {
  static auto *const counts = new std::deque<std::atomic<int>>;
  return &counts->emplace_back(0);
}

Fixture::Fixture(bool stalled) : stalled(stalled), releases(leaked_counter()) {}

Fixture::Fixture(const Export &exported, const Recipe &recipe, bool stalled) : Fixture(stalled) {
  export_ = &exported;
  recipe.build(*this);
  for (size_t i = 0; i < args.size(); i++) {
    const Part &parameter = exported.parameters[i];
    if (parameter.kind == Kind::Output && parameter.parts[0].is_sized())
      *static_cast<size_t *>(args[i]) = parameter.parts[0].size;
  }
}

Fixture::~Fixture() {
  if (pipe_[1] >= 0) close(pipe_[1]);
  for (std::thread &thread : threads_) thread.join();
  while (left_ != entered_) check_sleep_ms(1);
  // Queued copies use the fixture's memory.
  if (export_)
    for (const char *device : {"cpu", "slow"}) CHECK_OK(stoker_device_sync(device, WAIT));
  for (; !handles_.empty(); handles_.pop_back()) stoker_release(handles_.back());
  for (auto &step : cleanups_) step();
  for (char *block : memory_) free(block);
}

static void add_locations(std::vector<Location> &all, const Location &location) {
  const Kind kind = location.part->kind;
  if (kind == Kind::Struct) {
    for (const Part &field : location.part->parts) {
      const std::string label = std::string(".") + field.name;
      add_locations(all, {location.path + label, label, &field, location.address + field.offset});
    }
    return;
  }
  all.push_back(location);
  char *target = reinterpret_cast<char *>(location.get());
  if ((kind != Kind::Input && kind != Kind::Output) || !target) return;
  const Part &pointee = location.part->parts[0];
  if (kind == Kind::Input && pointee.kind != Kind::Struct)
    return add_locations(all, {location.path + "[0]", location.label + "[0]", &pointee, target});
  for (const Part &field : pointee.parts) {
    const std::string label = std::string(".") + field.name;
    if (kind == Kind::Input || field.kind == Kind::StructSize)
      add_locations(all, {location.path + label, label, &field, target + field.offset});
  }
}

std::vector<Location> Fixture::locations() {
  std::vector<Location> all;
  for (size_t i = 0; i < args.size(); i++) {
    const Part &parameter = export_->parameters[i];
    add_locations(all, {parameter.name, parameter.name, &parameter, reinterpret_cast<char *>(&args[i])});
  }
  return all;
}

stoker_status Fixture::call() {
  const stoker_status status = export_->call(args.data());
  for (size_t i = 0; i < args.size() && status == STOKER_OK; i++) {
    const Part &parameter = export_->parameters[i];
    if (parameter.kind != Kind::Output || parameter.parts[0].kind != Kind::Handle) continue;
    for (stoker_handle *made = args[i]; made && *made != 0x5a5a5a5a5a5a5a5a; made++) own(*made);
  }
  return status;
}

stoker_status Fixture::checked_call() {
  std::vector<std::string> before;
  for (char *output : outputs_) before.emplace_back(output, OUTPUT_BYTES);
  stoker_release(0x1dea);
  const std::string old_message = stoker_last_error();
  const stoker_status status = call();
  if (status <= STOKER_E_INTERNAL || status > STOKER_CLOSED) FAIL("it gave %d: %.500s", status, stoker_last_error());
  if (status == STOKER_OK) return status;
  if (status < 0 || status == STOKER_TIMEOUT) CHECK(stoker_last_error() != old_message && *stoker_last_error());
  for (size_t i = 0; i < outputs_.size(); i++)
    if (before[i].compare(0, OUTPUT_BYTES, outputs_[i], OUTPUT_BYTES) != 0)
      FAIL("it gave %s, and wrote its output %zu", stoker_status_name(status), i);
  CHECK_EQ(*releases, 0);
  return status;
}

Fixture &Fixture::add_labels(std::set<std::string> &set, const char *labels) {
  std::istringstream list(labels);
  for (std::string label; list >> label;) set.insert(label);
  return *this;
}

char *Fixture::allocate(size_t size) { return memory_.emplace_back(static_cast<char *>(calloc(1, size))); }

void *Fixture::output() { return std::memset(outputs_.emplace_back(allocate(OUTPUT_BYTES)), UNTOUCHED, OUTPUT_BYTES); }

// The read end is never closed, since the library's threads may read it after the fixture has gone.
int Fixture::blocking_fd() {
  if (pipe_[0] < 0) CHECK_EQ(pipe2(pipe_, O_CLOEXEC), 0);
  return pipe_[0];
}

void Fixture::block() {
  char byte;
  entered_++;
  CHECK_EQ(read(pipe_[0], &byte, 1), 0);
  left_++;
}

void Fixture::wait_until_blocked() {
  while (entered_ == 0) std::this_thread::yield();
}

void Fixture::begin(std::function<void()> work) {
  blocking_fd();
  threads_.emplace_back(work);
  wait_until_blocked();
}
