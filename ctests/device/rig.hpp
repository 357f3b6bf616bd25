// What the device tests share. Each case is a process of its own, so most leave their handles to its end.
#pragma once

#include <stoker.h>

#include <atomic>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "check.h"

namespace rig {

// Only a broken test waits this long.
constexpr int64_t WAIT = 60000;
constexpr size_t KiB = 1 << 10, MiB = 1 << 20;

using Bytes = std::vector<unsigned char>;

inline Bytes noise(size_t size, unsigned seed) {
  std::minstd_rand random(seed + 1);
  Bytes bytes(size);
  for (unsigned char &byte : bytes) byte = static_cast<unsigned char>(random() >> 8);
  return bytes;
}

inline stoker_stream new_stream(const char *device) {
  stoker_stream stream;
  CHECK_OK(stoker_stream_create(device, 0, &stream));
  return stream;
}

inline stoker_event new_event(const char *device, uint32_t flags = 0) {
  stoker_event event;
  CHECK_OK(stoker_event_create(device, flags, &event));
  return event;
}

inline stoker_buffer allocate(stoker_stream stream, size_t size) {
  stoker_buffer buffer;
  CHECK_OK(stoker_buffer_allocate(stream, size, WAIT, &buffer));
  return buffer;
}

// A buffer whose every byte will be `value`.
inline stoker_buffer filled(stoker_stream stream, size_t size, unsigned char value) {
  stoker_buffer buffer = allocate(stream, size);
  CHECK_OK(stoker_buffer_fill(stream, buffer, 0, size, &value, 1, WAIT));
  return buffer;
}

inline stoker_buffer upload(stoker_stream stream, const Bytes &bytes) {
  stoker_buffer buffer = allocate(stream, bytes.size());
  CHECK_OK(stoker_buffer_write(stream, buffer, 0, bytes.data(), bytes.size(), WAIT));
  CHECK_OK(stoker_stream_sync(stream, WAIT));
  return buffer;
}

inline Bytes download(stoker_stream stream, stoker_buffer buffer, size_t size) {
  Bytes bytes(size);
  CHECK_OK(stoker_buffer_read(stream, buffer, 0, bytes.data(), size, WAIT));
  CHECK_OK(stoker_stream_sync(stream, WAIT));
  return bytes;
}

// Where a buffer is now, without keeping it there.
inline void *address_of(stoker_buffer buffer) {
  void *address;
  stoker_handle hold;
  CHECK_OK(stoker_buffer_address(buffer, &address, nullptr, &hold));
  CHECK_OK(stoker_release(hold));
  return address;
}

inline stoker_pool_statistics statistics(const char *device, uint32_t pool = STOKER_POOL_DEVICE) {
  stoker_pool_statistics result{};
  result.struct_size = sizeof result;
  CHECK_OK(stoker_pool_get_statistics(device, pool, &result));
  return result;
}

inline std::string resolve(const char *device) {
  stoker_device_id id;
  CHECK_OK(stoker_device_resolve(device, &id));
  return id.name;
}

inline std::string describe(stoker_handle handle) {
  const char *json;
  stoker_handle hold;
  CHECK_OK(stoker_describe(handle, &json, &hold));
  std::string text = json;
  CHECK_OK(stoker_release(hold));
  return text;
}

template <class Condition> void await(Condition holds) {
  for (int64_t end = check_now_ms() + WAIT; !holds(); check_sleep_ms(1)) CHECK(check_now_ms() < end);
}

template <class Body> void in_child(Body body) {
  pid_t child = fork();
  CHECK(child >= 0);
  if (child == 0) {
    alarm(WAIT / 1000);
    body();
    exit(0);
  }
  int status;
  CHECK_EQ(waitpid(child, &status, 0), child);
  CHECK_EQ(status, 0);
}

// Eight buffers of 512 KiB, the nth filled with n, in two chunks; then every other one is released.
inline std::vector<stoker_buffer> fragment(stoker_stream stream) {
  std::vector<stoker_buffer> all, kept;
  for (unsigned char value = 0; value < 8; value++) all.push_back(filled(stream, 512 * KiB, value));
  for (size_t i = 0; i < all.size(); i += 2) {
    kept.push_back(all[i]);
    CHECK_OK(stoker_release(all[i + 1]));
  }
  return kept;
}

inline void check_fragments(stoker_stream stream, const std::vector<stoker_buffer> &kept) {
  for (size_t i = 0; i < kept.size(); i++)
    CHECK(download(stream, kept[i], 512 * KiB) == Bytes(512 * KiB, static_cast<unsigned char>(2 * i)));
}

}  // namespace rig
