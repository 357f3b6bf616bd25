// Two machines made of network namespaces, with a cable between them and to nothing else.
#pragma once

#include <linux/if_link.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include "fixtures.hpp"

inline void set_link(const char *name, bool up, const char *address = nullptr) {
  const int control = socket(AF_INET, SOCK_DGRAM, 0);
  ifreq request{};
  strcpy(request.ifr_name, name);
  if (address) {
    const sockaddr_in own{AF_INET, 0, {inet_addr(address)}, {}};
    memcpy(&request.ifr_addr, &own, sizeof own);
    CHECK_EQ(ioctl(control, SIOCSIFADDR, &request), 0);
  }
  request.ifr_flags = up ? IFF_UP : 0;
  CHECK_EQ(ioctl(control, SIOCSIFFLAGS, &request), 0);
  close(control);
}

template <class Plain>
string bytes_of(const Plain &plain) {
  return string(reinterpret_cast<const char *>(&plain), sizeof plain);
}

// Makes the interface `near` here, and `far` in the namespace of that process.
inline bool lay_cable(pid_t far) {
  auto field = [](unsigned short type, string value) {
    value = bytes_of(rtattr{static_cast<unsigned short>(RTA_LENGTH(value.size())), type}) + value;
    value.resize(RTA_ALIGN(value.size()));
    return value;
  };
  auto link = [&](string name) { return bytes_of(ifinfomsg{}) + field(IFLA_IFNAME, name + '\0'); };
  const string peer = field(VETH_INFO_PEER, link("far") + field(IFLA_NET_NS_PID, bytes_of(far)));
  const string body = link("near") + field(IFLA_LINKINFO, field(IFLA_INFO_KIND, "veth") + field(IFLA_INFO_DATA, peer));
  const uint32_t size = NLMSG_LENGTH(body.size());
  const string request = bytes_of(nlmsghdr{size, RTM_NEWLINK, NLM_F_REQUEST | NLM_F_CREATE | NLM_F_ACK, 1, 0}) + body;
  struct {
    nlmsghdr header;
    nlmsgerr answer;
  } reply{};
  const int kernel = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
  CHECK(write(kernel, request.data(), size) == size && read(kernel, &reply, sizeof reply) == sizeof reply);
  close(kernel);
  return reply.answer.error == 0;
}

constexpr char NEAR[] = "192.0.2.1", FAR[] = "192.0.2.2";

// Runs `near` in this process, and `far` in a child, each in a namespace of its own.
inline void on_two_machines(const std::function<void()> &near, const std::function<void()> &far) {
  if (unshare(CLONE_NEWNET) != 0) {
    const string user = "0 " + to_string(geteuid()) + " 1", group = "0 " + to_string(getegid()) + " 1";
    if (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) return void(puts("not run: this user cannot have a network namespace"));
    write_file("/proc/self/setgroups", "deny");
    write_file("/proc/self/uid_map", user), write_file("/proc/self/gid_map", group);
  }
  Child other([&] {
    CHECK_EQ(unshare(CLONE_NEWNET), 0);
    raise(SIGSTOP);
    set_link("lo", true), set_link("far", true, FAR);
    far();
  });
  other.await_stop();
  if (!lay_cable(other.pid())) return other.kill(), void(puts("not run: this kernel has no veth"));
  set_link("lo", true), set_link("near", true, NEAR);
  kill(other.pid(), SIGCONT);
  near();
}
