// Groups. Each fixture has a server of its own, on loopback.
#include "objects.hpp"

// No text that the sweep gives is looked up as a host: each is refused for its length or its encoding.
RECIPE(stoker_group_serve) {
  auto *options = f.sized<stoker_group_server_options>();
  options->address = "127.0.0.1", options->token = "secret";
  call(options, f.out, f.out).optional("options port .address .token");
  f.unbounded(".max_message_bytes .max_stored_bytes .max_connections");
}
RECIPE(stoker_group_open) {
  stoker_group_options *options = group_options(f, 1);
  options->flags = STOKER_GROUP_ASK_RANK;
  call(options, f.out).optional("options .name .server");
}
RECIPE(stoker_group_join) {
  call(f.make(stoker_group_open, group_options(f, f.stalled ? 2 : 1)), WAIT, f.out, f.out, f.out);
  f.optional("rank size root").waits_on("group");
}
RECIPE(stoker_group_set) {
  call(joined_group(f), "k", "v", 1, WAIT).cannot_be_stalled("it waits only for a server that has stopped answering");
}
RECIPE(stoker_group_get) {
  const stoker_group group = joined_group(f);
  if (!f.stalled) CHECK_OK(stoker_group_set(group, "k", "v", 1, WAIT));
  call(group, "k", 0, f.out, f.out).waits_on("group");
}
RECIPE(stoker_group_barrier) { call(joined_group(f), WAIT).waits_on("group"); }
RECIPE(stoker_group_broadcast) { call(joined_group(f), "v", 1, WAIT, f.out, f.out).waits_on("group"); }
RECIPE(stoker_group_fail) { call(joined_group(f), "why").any_encoding("message").unbounded("message"); }
RECIPE(stoker_group_leave) { call(joined_group(f), WAIT).waits_on("group"); }
