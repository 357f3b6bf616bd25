// A fixture is one valid call of an export: its arguments, and the objects that they refer to. A recipe builds it.
#pragma once

#include <atomic>
#include <functional>
#include <set>
#include <string>
#include <thread>

#include "check.h"
#include "table.hpp"

// The timeout of a call that should return soon.
constexpr int64_t WAIT = 30000;

class Fixture;

struct Recipe {
  const char *name;
  void (*build)(Fixture &);
};

std::vector<Recipe> &recipes();

// A parameter of a call, or a field or element that it points to.
struct Location {
  // As `options.headers.name`, or `args[0]`.
  std::string path;
  // Its short name: `options` for a parameter, `.name` for a field, `args[0]` for an element.
  std::string label;
  const Part *part;
  char *address;

  bool is_in(const std::set<std::string> &names) const { return names.count(label) || names.count(path); }
  uint64_t get() const;
  void set(uint64_t value) const;
};

class Fixture {
 public:
  // In a stalled fixture, the call blocks until the fixture is destroyed.
  explicit Fixture(bool stalled = false);
  Fixture(const Export &exported, const Recipe &recipe, bool stalled = false);
  ~Fixture();

  std::vector<Location> locations();
  stoker_status call();
  // Makes a call, and fails the test if one that did not succeed left no message or had an effect.
  stoker_status checked_call();

  // The rest is for recipes.

  const bool stalled;
  std::vector<RawArg> args;

  // Each takes labels or paths, separated by spaces, and exempts those arguments from a check. By default a call must
  // refuse zero and NULL, text that is not UTF-8, and huge text or numbers.
  Fixture &optional(const char *labels) { return add_labels(may_be_zero, labels); }
  Fixture &any_encoding(const char *labels) { return add_labels(may_be_bytes, labels); }
  Fixture &unbounded(const char *labels) { return add_labels(may_be_huge, labels); }
  // Other kinds of handle that the call accepts, named as `stoker_describe` names them but with `_` for a space.
  Fixture &also_takes(const char *kinds) { return add_labels(other_kinds, kinds); }
  // Fields that this call ignores, as an operand's kind decides.
  Fixture &unread(const char *labels) { return add_labels(ignored, labels); }
  std::set<std::string> may_be_zero, may_be_bytes, may_be_huge, other_kinds, ignored;

  // If an export takes a handle and a timeout, its recipe names the handle whose release interrupts the wait, or says
  // why that cannot be tested.
  Fixture &waits_on(const char *label) { return awaited = label, *this; }
  Fixture &cannot_be_stalled(const char *why) { return why_not_stalled = why, *this; }
  std::string awaited, why_not_stalled;

  // Converts to a pointer to memory for any type of output.
  struct Out {
    Fixture *fixture;
    template <class T>
    operator T *() const {
      return static_cast<T *>(fixture->output());
    }
  } out{this};
  static constexpr size_t OUTPUT_BYTES = 4096;
  static constexpr char UNTOUCHED = 0x5a;

  // Zeroed memory that the fixture owns. Inputs must point to such memory, because the tests modify it.
  char *allocate(size_t size);
  template <class T, class... Rest>
  T *keep(T first, Rest... rest) {
    const T all[] = {first, rest...};
    return static_cast<T *>(std::memcpy(allocate(sizeof all), all, sizeof all));
  }
  template <class T>
  T *sized() {
    T *made = keep(T{});
    made->struct_size = sizeof(T);
    return made;
  }
  const char *text(const std::string &text) { return std::strcpy(allocate(text.size() + 1), text.c_str()); }

  // Calls an export whose last parameter gets a handle, which is released with the fixture.
  template <class Function, class... Arguments>
  stoker_handle make(Function function, Arguments... arguments) {
    stoker_handle made;
    CHECK_OK(function(arguments..., &made));
    return own(made);
  }
  stoker_handle own(stoker_handle handle) { return handles_.push_back(handle), handle; }
  void finally(std::function<void()> step) { cleanups_.push_back(step); }

  // A release callback, which must not run if the call fails. Its argument is NULL if the test truncated the struct.
  static void count_release(void *count) {
    if (count) ++*static_cast<std::atomic<int> *>(count);
  }
  std::atomic<int> *const releases;

  // A descriptor on which `read` blocks until the fixture is destroyed.
  int blocking_fd();
  // Blocks on that descriptor. Call it on another thread.
  void block();
  void wait_until_blocked();
  // Runs work that will `block` on another thread, and returns once it has.
  void begin(std::function<void()> work);

 private:
  Fixture &add_labels(std::set<std::string> &set, const char *labels);
  void *output();

  const Export *export_ = nullptr;
  std::vector<char *> memory_, outputs_;
  std::vector<stoker_handle> handles_;
  std::vector<std::function<void()>> cleanups_;
  std::vector<std::thread> threads_;
  int pipe_[2] = {-1, -1};
  std::atomic<int> entered_{0}, left_{0};
};

// Sets a fixture's arguments, which the compiler checks against the export's parameters.
template <class Function>
struct Arguments;

template <class Result, class... Parameters>
struct Arguments<Result(Parameters...)> {
  Fixture &fixture;
  Fixture &operator()(Parameters... given) const { return fixture.args = {RawArg::of(given)...}, fixture; }
};

// The body has the fixture as `f`, and passes the arguments to `call`. An export may have several.
#define RECIPE(name) RECIPE_AT(name, __COUNTER__)
#define RECIPE_AT(name, number) RECIPE_NUMBERED(name, number)
#define RECIPE_NUMBERED(name, number)                                                            \
  static void recipe_##number(Fixture &f, Arguments<decltype(name)> call);                         \
  static const bool listed_##number =                                                            \
      (recipes().push_back({#name, [](Fixture &fixture) { recipe_##number(fixture, {fixture}); }}), true); \
  static void recipe_##number([[maybe_unused]] Fixture &f, Arguments<decltype(name)> call)

// Changes to `folder`, and clears the variables that could lead a default to a server which the test did not start.
void confine_to(const char *folder);
void load_plugins();

// A `main` whose cases are the exports that are wanted. Each runs `test` on each of its recipes.
template <void test(const Export &, const Recipe &)>
int test_each_export(int argc, char **argv, bool wanted(const Export &)) {
  static const std::vector<Export> exports = all_exports();
  static const Export *current;
  int ran = 0, failed = 0;
  auto run = [] {
    int count = 0;
    for (const Recipe &recipe : recipes())
      if (std::strcmp(recipe.name, current->name) == 0) test(*current, recipe), count++;
    if (count == 0) FAIL("%s has no recipe: add one in ctests/exports/recipes", current->name);
  };
  for (const Export &exported : exports) {
    bool chosen = argc < 2;
    for (int i = 1; i < argc; i++) chosen |= std::strstr(exported.name, argv[i]) != nullptr;
    if (!chosen || !wanted(exported)) continue;
    current = &exported;
    const check_case one{exported.name, run, nullptr};
    ran++, failed += !check_passes(&one);
  }
  printf("%d exports, %d failed\n", ran, failed);
  return ran == 0 || failed != 0;
}
