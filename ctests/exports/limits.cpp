// Each row of the manual's tables of limits is a case: the limit is accepted, and one more fails as the row says.
#include <fcntl.h>

#include <algorithm>
#include <fstream>
#include <map>

#include "recipes/objects.hpp"

namespace {

// Outcomes that are not statuses.
constexpr stoker_status CUT = 100, DROPPED = 101, NOT_CACHED = 102;

using Attempt = stoker_status (*)(Fixture &, size_t);
std::map<std::string, Attempt> attempts;

// The body tries `n` of what the row counts.
#define LIMIT(row) LIMIT_AT(row, __LINE__)
#define LIMIT_AT(row, line) LIMIT_ON_LINE(row, line)
#define LIMIT_ON_LINE(row, line)                                           \
  stoker_status attempt_##line(Fixture &, size_t);                           \
  const bool listed_##line = attempts.emplace(row, attempt_##line).second; \
  stoker_status attempt_##line([[maybe_unused]] Fixture &f, size_t n)

std::string letters(size_t n) { return std::string(n, 'x'); }

// Calls an export whose last parameter gets a handle.
template <class Function, class... Arguments>
stoker_status try_making(Fixture &f, Function function, Arguments... arguments) {
  stoker_handle made = 0;
  const stoker_status status = function(arguments..., &made);
  return f.own(made), status;
}

// Where reaching the limit would cost too much, the call has a second error, which is checked only after the limit.
stoker_status apart_from(const char *fault, stoker_status status) {
  return status < 0 && strstr(stoker_last_error(), fault) ? STOKER_OK : status;
}

stoker_status whole_or_cut(const char *text, size_t n) {
  CHECK_CONTAINS(text, "xxxx");
  const size_t kept = strspn(strstr(text, "xxxx"), "x");
  CHECK(kept == n || kept == n - 1);
  return kept == n ? STOKER_OK : CUT;
}

const char *description(Fixture &f, stoker_handle handle) {
  const char *json;
  return f.make(stoker_describe, handle, &json), json;
}

// Every part.

stoker_channel new_channel(Fixture &f) { return f.make(stoker_channel_create, "cpu", nullptr); }

LIMIT("Bytes in a name, a path or other text") {
  const stoker_channel channel = new_channel(f);
  const stoker_tensor tensor = f.make(stoker_tensor_put, channel, new_array(f));
  return stoker_scope_set(f.make(stoker_scope_create, channel), letters(n).c_str(), tensor);
}

LIMIT("Bytes in a struct") {
  auto *platform = reinterpret_cast<stoker_platform *>(f.allocate(n + 7));
  platform->struct_size = (n + 7) / 8 * 8;
  return stoker_platform_get(platform);
}

LIMIT("Dimensions of an array or a tensor") {
  const std::vector<int64_t> shape(n, 1);
  const stoker_array array{f.allocate(1), 1, shape.data(), uint32_t(n), STOKER_DTYPE_INT8};
  const stoker_status status = stoker_queue_push(SmallQueue{f}.producer, &array, 1, 0, 0);
  CHECK_STATUS(try_making(f, stoker_tensor_put, new_channel(f), &array), status);
  return status;
}

// The handler answers the first message with `replies` more, and each of the next `chain` with one.
stoker_status log_from_handler(size_t replies, size_t chain) {
  struct Talk {
    size_t replies, chain, heard;
  } talk{replies, chain, 0};
  auto handler = [](void *user, const stoker_log_record *record) {
    Talk &talk = *static_cast<Talk *>(user);
    if (strcmp(record->target, "host") != 0) return;
    size_t count = talk.heard == 0 ? talk.replies : talk.heard <= talk.chain;
    for (talk.heard++; count > 0; count--) CHECK_OK(stoker_log_write(STOKER_LOG_ERROR, nullptr, nullptr, 0, "reply"));
  };
  CHECK_OK(stoker_log_set_handler(handler, &talk));
  CHECK_OK(stoker_log_write(STOKER_LOG_ERROR, nullptr, nullptr, 0, "first"));
  CHECK_OK(stoker_log_set_handler(nullptr, nullptr));
  return talk.heard == 1 + replies + chain ? STOKER_OK : DROPPED;
}

LIMIT("Messages that wait for a busy log handler") { return log_from_handler(n, 0); }
LIMIT("Depth of a log handler's replies to itself") { return log_from_handler(1, n - 1); }

LIMIT("Bytes in a profile's name or detail") {
  uint64_t span;
  CHECK_OK(stoker_profile_start(nullptr));
  CHECK_OK(stoker_profile_begin(letters(n).c_str(), nullptr, &span));
  return whole_or_cut(description(f, f.make(stoker_profile_stop)), n);
}

LIMIT("Bytes in a profile") {
  f.finally([] { stoker_profile_stop(nullptr); });
  return stoker_profile_start(f.keep(stoker_profile_options{sizeof(stoker_profile_options), n}));
}

// Devices.

LIMIT("Bytes in the name of a type of device") { return stoker_device_parse(letters(n).c_str(), f.out); }

LIMIT("Devices of a plug-in") {
  setenv("SLOW_DEVICES", std::to_string(n).c_str(), 1);
  return stoker_plugin_load(PLUGINS "/slow.so", nullptr);
}

LIMIT("Bytes in a fill's pattern") {
  const stoker_stream stream = new_stream(f);
  return stoker_buffer_fill(stream, f.make(stoker_buffer_allocate, stream, n, WAIT), 0, n, f.allocate(n), n, WAIT);
}

// The queue.

LIMIT("Slots of a queue") {
  stoker_queue_options *options = queue_options(f);
  options->capacity = n;
  return try_making(f, stoker_queue_create, options);
}

LIMIT("Columns of a queue") {
  const std::vector<size_t> sizes(n, 1);
  stoker_queue_options *options = queue_options(f);
  options->column_bytes = sizes.data(), options->column_count = n;
  return try_making(f, stoker_queue_create, options);
}

LIMIT("Bytes in a queue's or a counter's name") {
  stoker_queue_options *options = queue_options(f);
  options->name = f.text(letters(n)), options->flags = STOKER_QUEUE_SHARED;
  const stoker_status status = try_making(f, stoker_queue_create, options);
  CHECK_STATUS(try_making(f, stoker_counter_create, options->name, 0), status);
  return status;
}

LIMIT("Devices with a shared queue of one name") {
  setenv("SLOW_DEVICES", std::to_string(n).c_str(), 1);
  load_plugins();
  stoker_queue_options *options = queue_options(f);
  options->flags = STOKER_QUEUE_SHARED, options->column_flags = f.keep<uint32_t>(STOKER_COLUMN_HOST);
  for (size_t i = 1; i < n; i++)
    options->device = f.text("slow" + std::to_string(i)), f.make(stoker_queue_create, options);
  options->device = "cpu";
  return try_making(f, stoker_queue_create, options);
}

LIMIT("Bytes in a producer's failure") {
  const SmallQueue queue{f};
  CHECK_OK(stoker_queue_fail(queue.producer, letters(n).c_str()));
  CHECK_STATUS(stoker_queue_front(queue.consumer, f.out, 1, 0, nullptr), STOKER_E_PEER);
  return whole_or_cut(stoker_last_error(), n);
}

LIMIT("The number that a reset continues at") { return stoker_queue_reset(SmallQueue{f}.owner, n); }

// The cache, compiling and tuning.

LIMIT("Tiers of a cache") {
  std::string spec;
  for (size_t i = 0; i < n; i++) spec += "./" + std::to_string(i) + ";";
  return try_making(f, stoker_cache_open, spec.c_str());
}

// Its one callback ends the tuning, which has been accepted by then.
stoker_status begin_tuning(Fixture &f, size_t key_size, size_t candidate_count, size_t repeats) {
  std::vector<stoker_tune_candidate> candidates;
  for (size_t i = 0; i < candidate_count; i++)
    candidates.push_back({sizeof(stoker_tune_candidate), f.text(std::to_string(i)), nullptr, nullptr});
  auto *options = f.sized<stoker_tune_options>();
  options->key = f.allocate(key_size), options->key_size = key_size, options->cache = new_cache(f);
  options->candidates = candidates.data(), options->candidate_count = candidate_count, options->repeats = repeats;
  options->measure = [](void *, size_t, uint64_t *) { return STOKER_CLOSED; };
  const stoker_status status = stoker_tune(options, WAIT, f.out, nullptr);
  return status == STOKER_CLOSED ? STOKER_OK : status;
}

LIMIT("Bytes in a cache's key") { return stoker_cache_put(new_cache(f), "c", f.allocate(n), n, "v", 1); }
LIMIT("Bytes in a tuning's key") { return begin_tuning(f, n, 1, 1); }
LIMIT("Candidates of a tuning") { return begin_tuning(f, 1, n, 1); }
LIMIT("Repeats of a tuning") { return begin_tuning(f, 1, 1, n); }

LIMIT("Bytes in a timed call's input") {
  auto *timed = f.sized<stoker_timed_call>();
  timed->function = "f", timed->input_size = n;
  const stoker_runner runner = f.make(stoker_runner_create, nullptr);
  return apart_from("input is NULL", try_making(f, stoker_runner_call, runner, timed, f.sized<stoker_timed_result>()));
}

LIMIT("Items in a list of arguments, headers or variables") {
  load_plugins();
  const std::vector<const char *> args(n, "-DA");
  stoker_compile_options *options = source_for(f, "slow", "nothing");
  options->args = args.data(), options->arg_count = n;
  return try_making(f, stoker_compile, options, WAIT);
}

LIMIT("Targets of a module") {
  std::string targets = "t0";
  for (size_t i = 1; i < n; i++) targets += ",t" + std::to_string(i);
  stoker_compile_options *options = source_for(f, nullptr, "nothing");
  options->command = f.keep("cp", "{source}", "{output}", "--suffix={target}"), options->command_count = 4;
  options->target = targets.c_str(), options->flags = STOKER_COMPILE_LOAD_LATER;
  return try_making(f, stoker_compile, options, WAIT);
}

LIMIT("Response files of a build") {
  for (size_t i = 0; i < n; i++) std::ofstream("r" + std::to_string(i)) << (i + 1 < n ? "@r" : "-DA=") << i + 1;
  stoker_compile_options *options = source_for(f, nullptr, "int a = A;");
  options->args = f.keep("@r0"), options->arg_count = 1;
  f.make(stoker_compile, options, WAIT);
  return strstr(description(f, f.make(stoker_compile, options, WAIT)), "\"built\":false") ? STOKER_OK : NOT_CACHED;
}

stoker_status launch(Fixture &f, size_t count, size_t size) {
  load_plugins();
  const std::vector<stoker_kernel_argument> arguments(count, {f.allocate(size), size});
  const stoker_kernel kernel = f.make(stoker_module_kernel, slow_module(f), "f");
  return stoker_kernel_launch(kernel, slow_stream(f), f.sized<stoker_grid>(), arguments.data(), count);
}

LIMIT("Arguments of a kernel") { return launch(f, n, 1); }
LIMIT("Bytes in one argument of a kernel") { return launch(f, 1, n); }

// The interpreter.

stoker_status apply(Fixture &f, const char *type, const std::string &attributes, std::vector<stoker_array> arrays,
                    size_t copies = 1, size_t output_count = 1) {
  const stoker_channel channel = new_channel(f);
  std::vector<stoker_tensor> inputs, outputs(output_count);
  for (const stoker_array &array : arrays)
    inputs.insert(inputs.end(), copies, f.make(stoker_tensor_put, channel, &array));
  const stoker_op op = f.make(stoker_op_create, type, attributes.c_str());
  const stoker_status status = stoker_op_apply(channel, op, inputs.data(), inputs.size(), outputs.data(), output_count);
  for (stoker_tensor output : outputs) f.own(output);
  CHECK_OK(stoker_channel_sync(channel, WAIT));
  return status;
}

stoker_array bytes(Fixture &f, size_t n) { return {f.allocate(n), n, nullptr, 0, STOKER_DTYPE_BYTES}; }

LIMIT("Inputs of an operator") { return apply(f, "Concat", "{\"axis\": 0}", {bytes(f, 1)}, n); }
LIMIT("Outputs of an operator") { return apply(f, "Split", "", {bytes(f, n)}, 1, n); }

LIMIT("Bytes in a tensor, even a view") {
  return apply(f, "Expand", "", {bytes(f, 1), {f.keep<int64_t>(n), 8, f.keep<int64_t>(1), 1, STOKER_DTYPE_INT64}});
}

LIMIT("Bytes in an operator's attributes") {
  return try_making(f, stoker_op_create, "Neg", ("{}" + std::string(n - 2, ' ')).c_str());
}

LIMIT("Depth of an operator's attributes") {
  auto *definition = f.sized<stoker_op_definition>();
  definition->type_name = "Mine", definition->kernel = [](void *, const stoker_op_call *) { return STOKER_OK; };
  f.make(stoker_op_register, definition);
  const std::string nested = "{\"a\": " + std::string(n - 1, '[') + std::string(n - 1, ']') + "}";
  return try_making(f, stoker_op_create, "Mine", nested.c_str());
}

LIMIT("Tensors that a tape watches, or that are packed together") {
  const stoker_channel channel = new_channel(f);
  const stoker_status status = apart_from("watched is NULL", try_making(f, stoker_tape_begin, channel, nullptr, n));
  CHECK_STATUS(apart_from("tensors is NULL", stoker_buckets_pack(channel, nullptr, n, 0, 0, f.out, f.out)), status);
  return status;
}

LIMIT("Ancestors of a scope") {
  stoker_scope scope = f.make(stoker_scope_create, new_channel(f));
  for (size_t i = 1; i < n; i++) scope = f.make(stoker_scope_create_child, scope);
  return try_making(f, stoker_scope_create_child, scope);
}

LIMIT("Bytes in a value of a scope's metadata, or in a random state") {
  const stoker_channel channel = new_channel(f);
  const char *state;
  f.make(stoker_channel_get_random_state, channel, &state);
  std::string padded = state;
  padded.resize(n, ' ');
  const stoker_status status = stoker_channel_set_random_state(channel, padded.c_str());
  CHECK_STATUS(stoker_scope_set_metadata(f.make(stoker_scope_create, channel), "key", padded.c_str()), status);
  return status;
}

LIMIT("Bytes in a checkpoint's header") {
  std::ofstream("saved").write(reinterpret_cast<const char *>(&n), sizeof n);
  CHECK_EQ(truncate("saved", n + 8), 0);
  return apart_from("line 1 column 1", stoker_scope_load(f.make(stoker_scope_create, new_channel(f)), "saved"));
}

// Groups.

LIMIT("Members of a group") { return try_making(f, stoker_group_open, group_options(f, n)); }

LIMIT("Bytes in a group's name or key") {
  stoker_group_options *options = group_options(f, 1);
  options->name = f.text(letters(n));
  const stoker_status status = try_making(f, stoker_group_open, options);
  CHECK_STATUS(stoker_group_set(joined_group(f), options->name, "v", 1, WAIT), status);
  return status;
}

LIMIT("Bytes in a group's value or broadcast") {
  const stoker_group group = joined_group(f);
  const stoker_status status = stoker_group_set(group, "k", f.allocate(n), n, WAIT);
  CHECK_STATUS(try_making(f, stoker_group_broadcast, group, f.allocate(n), n, WAIT, f.keep(stoker_array{})), status);
  return status;
}

LIMIT("Characters in a member's failure") {
  const stoker_group group = joined_group(f);
  CHECK_OK(stoker_group_fail(group, letters(n).c_str()));
  CHECK_STATUS(stoker_group_barrier(group, WAIT), STOKER_E_PEER);
  return whole_or_cut(stoker_last_error(), n);
}

LIMIT("Bytes in a group's token") {
  auto *options = f.sized<stoker_group_server_options>();
  options->token = f.text(letters(n));
  stoker_group_server server = 0;
  const stoker_status status = stoker_group_serve(options, &server, nullptr);
  return f.own(server), status;
}

LIMIT("Bytes in a group's `prefix`") {
  stoker_group_options *options = group_options(f, 1);
  options->server = f.text(options->server + ("?prefix=" + letters(n)));
  return try_making(f, stoker_group_open, options);
}

LIMIT("Bytes in a group server's address") {
  auto *options = f.sized<stoker_group_server_options>();
  // The second fault keeps the name from being looked up.
  options->address = f.text(letters(n)), options->max_message_bytes = 1;
  return apart_from("max_message_bytes", stoker_group_serve(options, f.out, nullptr));
}

// The page.

struct Row {
  std::string what;
  size_t most;
  std::string above;
};

// Reads "4,096", "64 KiB", "2^60" and "2^63 - 1".
size_t figure(std::string text) {
  text.erase(std::remove(text.begin(), text.end(), ','), text.end());
  size_t end, number = std::stoull(text, &end);
  if (text[end] == '^') number = size_t{1} << std::stoi(text.substr(end + 1));
  for (auto [unit, shift] : {std::pair{"KiB", 10}, {"MiB", 20}, {"GiB", 30}})
    if (text.find(unit) != text.npos) number <<= shift;
  return number - (text.find(" - 1") != text.npos);
}

std::vector<Row> read_rows() {
  std::vector<Row> rows;
  std::ifstream page(CHECKOUT "/docs/limits.md");
  bool in_table = false;
  for (std::string line; std::getline(page, line);) {
    char what[200], most[200], above[200];
    if (in_table && sscanf(line.c_str(), "| %199[^|]| %199[^|]| %199[^|]", what, most, above) == 3 && *what != '-')
      rows.push_back({std::string(what, strlen(what) - 1), figure(most), std::string(above, strlen(above) - 1)});
    in_table = line.find("| Most | Above it |") != line.npos || (in_table && !line.empty());
  }
  return rows;
}

std::string wording(stoker_status outcome) {
  if (outcome == CUT) return "The rest is cut off";
  if (outcome == DROPPED) return "The rest are dropped and counted";
  if (outcome == NOT_CACHED) return "It is built each time";
  return std::string("`") + stoker_status_name(outcome) + "`";
}

const Row *row;

template <bool IS_PAST>
void try_row() {
  if (!attempts.count(row->what)) FAIL("the row has no case");
  confine_to(check_folder());
  Fixture fixture;
  const stoker_status outcome = attempts[row->what](fixture, row->most + IS_PAST);
  if (wording(outcome) != (IS_PAST ? row->above : wording(STOKER_OK)))
    FAIL("the outcome was: %s (last error: %.300s)", wording(outcome).c_str(), stoker_last_error());
}

}  // namespace

int main(int argc, char **argv) {
  const std::vector<Row> rows = read_rows();
  int failed = 0;
  for (const Row &each : rows) {
    if (argc > 1 && each.what.find(argv[1]) == each.what.npos) continue;
    row = &each;
    const std::string at = each.what + ": the most", past = each.what + ": one more";
    for (const check_case &one : {check_case{at.c_str(), try_row<false>, nullptr},
        {past.c_str(), try_row<true>, nullptr}})
      failed += !check_passes(&one);
  }
  printf("%zu limits, %d cases failed\n", rows.size(), failed);
  CHECK_EQ(rows.size(), attempts.size());
  return failed != 0;
}
