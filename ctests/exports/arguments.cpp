// Starts from a valid call of each export, and makes each argument and each field of its structs invalid in turn.
#include <sys/mman.h>

#include <algorithm>
#include <cmath>

#include "recipes/objects.hpp"

namespace {

constexpr size_t LONGEST_TEXT = 128 << 10;

// Besides one status, a change may expect any error, or anything that `checked_call` allows.
constexpr stoker_status REFUSED = -100, ANY = 100;

struct Change {
  std::string what;
  stoker_status expected;
  // Returns the value to put in the location.
  std::function<uint64_t()> value;
  // Whether the error's message must name the location.
  bool named = false;
  // Whether the call cannot be repeated with valid arguments afterwards.
  bool is_final = false;
};

class Changes {
 public:
  Changes(Fixture &fixture, const Location &location) : fixture_(fixture), location_(location) {
    if (location.is_in(fixture.ignored)) return;
    const bool optional = location.is_in(fixture.may_be_zero), unbounded = location.is_in(fixture.may_be_huge);
    const stoker_status if_huge = unbounded ? ANY : REFUSED;
    const uint64_t ones = UINT64_MAX >> (64 - 8 * location.part->size), now = location.get();
    switch (location.part->kind) {
      case Kind::Handle:
        add(0, optional ? ANY : STOKER_E_HANDLE);
        for (uint64_t made_up : {uint64_t{12345}, ones, now ^ uint64_t{1} << 50}) add(made_up, STOKER_E_HANDLE);
        add_real_handles(unbounded);
        break;
      case Kind::Size:
        add(0, ANY);
        // The first would look valid to code that truncates it.
        for (uint64_t huge : {now + (uint64_t{1} << 48), ones / 2, ones}) add(huge, if_huge);
        break;
      case Kind::Unsigned:
      case Kind::Signed:
        add(0, ANY);
        for (uint64_t extreme : {ones / 2, ones / 2 + 1, ones}) add(extreme, if_huge);
        break;
      case Kind::Real:
        for (double odd : {0.0, -1.0, double{INFINITY}, double{NAN}})
          add((location.part->size == 4 ? RawArg::of(float(odd)) : RawArg::of(odd)).bits, odd == 0 ? ANY : if_huge);
        break;
      case Kind::Flags:
        add(0, ANY);
        for (uint64_t unknown : {now | 256, now | (ones / 2 + 1), ones}) add(unknown, STOKER_E_ARGUMENT, true);
        break;
      case Kind::Timeout:
        add(0, ANY);
        for (int64_t negative : {int64_t{-2}, INT64_MIN}) add(negative, STOKER_E_ARGUMENT, true);
        add(STOKER_FOREVER, STOKER_OK);
        // A field may have to be left at no limit.
        add(INT64_MAX, location.label == "timeout_ms" || now != 0 ? STOKER_OK : ANY);
        break;
      case Kind::StructSize:
        for (uint64_t wrong : {uint64_t{0}, uint64_t{4}, now - 4, now + 1, ones / 2 - 7, ones})
          add(wrong, STOKER_E_ARGUMENT, true);
        break;
      case Kind::Text:
        add(0, optional ? ANY : STOKER_E_ARGUMENT, !optional);
        add_text("empty", 0, 0, ANY);
        add_text("not UTF-8", 2, '\xff', location.is_in(fixture.may_be_bytes) ? ANY : STOKER_E_ARGUMENT);
        add_text("as long as can be", LONGEST_TEXT, 'x', ANY);
        add_text("too long", LONGEST_TEXT + 1, 'x', unbounded ? ANY : STOKER_E_LIMIT);
        break;
      case Kind::Input:
      case Kind::Output:
        if (now != 0 && location.part->parts[0].is_sized()) add_versions();
        [[fallthrough]];
      case Kind::Bytes:
      case Kind::Callback:
        add(0, !optional ? STOKER_E_ARGUMENT : location.part->kind == Kind::Output ? STOKER_OK : ANY, !optional);
        break;
      case Kind::User:
      case Kind::Struct:
        break;
    }
  }

  std::vector<Change> all;

 private:
  void add(uint64_t value, stoker_status expected, bool named = false) {
    if (value != location_.get())
      all.push_back({std::to_string(int64_t(value)), expected, [=] { return value; }, named});
  }

  void add_text(const char *what, size_t size, char fill, stoker_status expected) {
    auto text = [=] { return RawArg::of(std::memset(fixture_.allocate(size + 1), fill, size)).bits; };
    all.push_back({what, expected, text, expected != ANY});
  }

  void add_real_handles(bool takes_any_kind) {
    auto hold = [this] {
      const char *value;
      return fixture_.make(stoker_flag_get, "log", &value, nullptr);
    };
    auto stale = [this, hold] {
      const stoker_handle handle = location_.get() != 0 ? location_.get() : hold();
      CHECK_OK(stoker_release(handle));
      // Another object takes its slot.
      hold();
      return handle;
    };
    all.push_back({"of another kind", takes_any_kind ? STOKER_OK : STOKER_E_HANDLE, hold});
    all.push_back({"released", STOKER_E_HANDLE, stale, false, location_.get() != 0});
  }

  // The struct as an earlier or a later header would have it.
  void add_versions() {
    const size_t known = location_.part->parts[0].size;
    const bool is_output = location_.part->kind == Kind::Output;
    auto version = [=](size_t size, char tail) {
      return [=] {
        char *given = RawArg{location_.get()};
        if (!is_output) {
          given = static_cast<char *>(std::memcpy(fixture_.allocate(size), given, std::min(size, known)));
          if (size > known) given[size - 1] = tail;
        }
        std::memcpy(given, &size, sizeof size);
        return RawArg::of(given).bits;
      };
    };
    for (size_t size = sizeof(size_t); size < known; size += sizeof(size_t))
      all.push_back({"cut to " + std::to_string(size) + " bytes", is_output ? STOKER_OK : ANY, version(size, 0)});
    all.push_back({"longer", STOKER_OK, version(known + 64, 0)});
    if (!is_output) all.push_back({"longer, with a new field set", STOKER_E_UNSUPPORTED, version(known + 64, 1)});
  }

  Fixture &fixture_;
  const Location &location_;
};

// An output that has a size is written no further, and the part that the library does not know is zeroed.
void check_sized_output(const Location &location) {
  if (location.part->kind != Kind::Output || !location.part->parts[0].is_sized() || location.get() == 0) return;
  const char *written = RawArg{location.get()};
  const size_t size = *reinterpret_cast<const size_t *>(written);
  for (size_t at = location.part->parts[0].size; at < size; at++) CHECK_EQ(written[at], 0);
  for (size_t at = size; at < Fixture::OUTPUT_BYTES; at++) CHECK_EQ(written[at], Fixture::UNTOUCHED);
}

int64_t thread_ms() {
  timespec used;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return used.tv_sec * 1000 + used.tv_nsec / 1000000;
}

void attempt(Fixture &fixture, const Location &location, const Change &change) {
  const uint64_t right = location.get();
  location.set(change.value());
  const int64_t start = thread_ms();
  const stoker_status status = fixture.checked_call();
  const char *message = status == STOKER_OK ? "" : stoker_last_error();
  if (change.expected == REFUSED ? status >= 0 : change.expected != ANY && status != change.expected)
    FAIL("it gave %s: %.300s", stoker_status_name(status), message);
  if (change.named && !strstr(message, location.part->name)) FAIL("it is not named in: %.300s", message);
  if (status == STOKER_OK) return check_sized_output(location);
  // ThreadSanitizer makes a pass over the longest text hundreds of times slower.
  CHECK(thread_ms() - start < (CHECK_TSAN ? 20000 : 2000));
  // Nothing was lost or changed.
  location.set(right);
  if (!change.is_final) CHECK_OK(fixture.call());
}

std::string kind_of(stoker_handle handle) {
  const char *json;
  stoker_handle hold;
  CHECK_OK(stoker_describe(handle, &json, &hold));
  const char *start = strstr(json, "\"kind\":\"") + 8;
  std::string kind(start, strchr(start, '"'));
  std::replace(kind.begin(), kind.end(), ' ', '_');
  CHECK_OK(stoker_release(hold));
  return kind;
}

// One of each kind that needs no compiler or server.
std::vector<stoker_handle> assorted_handles(Fixture &f) {
  SmallQueue queue{f, "assorted"};
  const stoker_channel channel = f.make(stoker_channel_create, "cpu", nullptr);
  const stoker_tensor tensor = f.make(stoker_tensor_put, channel, new_array(f));
  const stoker_stream stream = new_stream(f);
  return {queue.owner, queue.producer, queue.consumer, f.make(stoker_queue_take, queue.with_front_batch()),
          f.make(stoker_counter_create, nullptr, 0), f.make(stoker_watch_create), new_cache(f),
          f.make(stoker_runner_create, nullptr), stream, f.make(stoker_event_create, "cpu", 0),
          f.make(stoker_buffer_allocate, stream, 1, WAIT), channel, tensor, f.make(stoker_op_create, "Neg", nullptr),
          f.make(stoker_tape_begin, channel, &tensor, 1), f.make(stoker_scope_create, channel)};
}

void try_other_kinds(Fixture &fixture) {
  std::vector<stoker_handle> others;
  for (const Location &location : fixture.locations()) {
    if (location.part->kind != Kind::Handle || location.get() == 0 || location.is_in(fixture.may_be_huge)) continue;
    if (others.empty()) others = assorted_handles(fixture);
    const stoker_handle right = location.get();
    for (stoker_handle other : others) {
      const std::string kind = kind_of(other);
      if (kind == kind_of(right) || fixture.other_kinds.count(kind)) continue;
      location.set(other);
      const stoker_status status = fixture.checked_call();
      if (status != STOKER_E_HANDLE)
        FAIL("%s as %s gave %s", kind.c_str(), location.path.c_str(), stoker_status_name(status));
    }
    location.set(right);
  }
}

// The test's progress, in shared memory. It survives a crash, so that one run reports every failure.
struct Progress {
  size_t location, change;
  char what[512];
};

void sweep_from(Progress &at, const Export &exported, const Recipe &recipe) {
  confine_to(check_folder()), load_plugins();
  std::set<std::string> labels;
  size_t place_count;
  {
    Fixture fixture(exported, recipe);
    const std::vector<Location> locations = fixture.locations();
    place_count = locations.size();
    for (const Location &location : locations) labels.insert({location.label, location.path});
    for (auto *noted : {&fixture.may_be_zero, &fixture.may_be_bytes, &fixture.may_be_huge, &fixture.ignored})
      for (const std::string &label : *noted)
        if (!labels.count(label)) FAIL("the recipe speaks of %s, which the call lacks", label.c_str());
    try_other_kinds(fixture);
    CHECK_OK(fixture.call());
  }
  for (; at.location < place_count; at.location++, at.change = 0) {
    for (bool more = true; more; at.change++) {
      alarm(CHECK_SECONDS / 2);
      Fixture fixture(exported, recipe);
      const Location location = fixture.locations()[at.location];
      const Changes changes(fixture, location);
      more = at.change + 1 < changes.all.size();
      if (at.change >= changes.all.size()) continue;
      snprintf(at.what, sizeof at.what, "%s is %s", location.path.c_str(), changes.all[at.change].what.c_str());
      attempt(fixture, location, changes.all[at.change]);
    }
  }
}

void sweep(const Export &exported, const Recipe &recipe) {
  void *shared = mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  CHECK(shared != MAP_FAILED);
  Progress &at = *static_cast<Progress *>(shared);
  for (int failures = 0;; failures++, at.change++) {
    at.what[0] = 0;
    const pid_t child = fork();
    if (child == 0) sweep_from(at, exported, recipe), exit(0);
    int end;
    CHECK_EQ(waitpid(child, &end, 0), child);
    if (end == 0) {
      CHECK_EQ(failures, 0);
      return;
    }
    const char *how = WIFSIGNALED(end) ? strsignal(WTERMSIG(end)) : "failed";
    if (!at.what[0]) FAIL("%s: %s before any change", exported.name, how);
    dprintf(STDERR_FILENO, "  %s, where %s: %s\n", exported.name, at.what, how);
  }
}

}  // namespace

int main(int argc, char **argv) {
  return test_each_export<sweep>(argc, argv, [](const Export &) { return true; });
}
