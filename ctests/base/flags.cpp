// The registry of flags.
#include "queue/rig.hpp"

#define CHECK_FLAG(name, wanted_value, wanted_source)          \
  do {                                                         \
    stoker::flags::Reading reading = stoker::flags::get(name); \
    CHECK_TEXT(reading.value.c_str(), wanted_value);           \
    CHECK_EQ(reading.source, STOKER_FLAG_FROM_##wanted_source); \
  } while (0)

TEST(a_call_beats_the_environment_which_beats_the_default) {
  CHECK_FLAG("STOKER_QUEUE_SPIN", "true", DEFAULT);
  setenv("STOKER_QUEUE_SPIN", "", 1);
  CHECK_FLAG("queue_spin", "true", DEFAULT);
  setenv("STOKER_QUEUE_SPIN", "OFF", 1);
  CHECK_FLAG("Queue-Spin", "false", ENVIRONMENT);
  stoker::flags::set("queue_spin", "Yes");
  CHECK_FLAG("queue_spin", "true", CALL);
  stoker::flags::unset("queue_spin");
  CHECK_FLAG("queue_spin", "false", ENVIRONMENT);
}

TEST(a_group_overrides_its_members_environment_but_not_a_later_call) {
  setenv("STOKER_QUEUE_SPIN", "1", 1);
  setenv("STOKER_QUEUE_SPEEDUPS_ALL", "0", 1);
  CHECK_FLAG("queue_spin", "false", ENVIRONMENT);
  CHECK_FLAG("queue_huge_pages", "false", ENVIRONMENT);
  stoker::flags::set("queue_spin", "on");
  CHECK_FLAG("queue_spin", "true", CALL);
  stoker::flags::set("queue_speedups_all", "no");
  CHECK_FLAG("queue_spin", "false", CALL);
  CHECK_CONTAINS(stoker::flags::list().c_str(), R"("name":"STOKER_QUEUE_SPIN","type":"boolean","value":"false",)"
                                                R"("source":"call","through":"STOKER_QUEUE_SPEEDUPS_ALL")");
}

TEST(a_bad_call_names_the_nearest_match_and_changes_nothing) {
  stoker::flags::set("queue_spin", "off");
  CHECK_ERROR(stoker_flag_set("queue_spin", "ture"), STOKER_E_ARGUMENT, "did you mean \"true\"");
  CHECK_ERROR(stoker_flag_set("queue_spni", "on"), STOKER_E_NOT_FOUND, "did you mean STOKER_QUEUE_SPIN");
  CHECK_ERROR(stoker_flag_set(nullptr, "on"), STOKER_E_ARGUMENT, "name is NULL");
  CHECK_FLAG("queue_spin", "false", CALL);
}

TEST(a_bad_variable_is_ignored_with_one_warning) {
  setenv("STOKER_QUEUE_SPIN", "of", 1);
  setenv("STOKER_NAMSPACE", "x", 1);
  std::vector<std::string> warnings;
  stoker::log::Handler handler([&](const stoker::log::Record &record) { warnings.push_back(record.message); });
  create(1);
  CHECK_FLAG("queue_spin", "true", DEFAULT);
  CHECK_EQ(warnings.size(), 2);
  CHECK_CONTAINS((warnings[0] + warnings[1]).c_str(), "did you mean STOKER_NAMESPACE?");
  CHECK_CONTAINS((warnings[0] + warnings[1]).c_str(), "ignoring STOKER_QUEUE_SPIN in the environment: \"of\"");
}

TEST(a_change_is_logged_at_debug_level) {
  Log log;
  stoker::flags::set("queue_huge_pages", "off");
  CHECK(!log.has("HUGE"));
  stoker::log::set_level(STOKER_LOG_DEBUG);
  stoker::flags::set("queue_spin", "off");
  CHECK(log.has(R"(flag STOKER_QUEUE_SPIN is now "false" (call); it was "true" (default))"));
}

int main(int argc, char **argv) { return check_main(argc, argv); }
