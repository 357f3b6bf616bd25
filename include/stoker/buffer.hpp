// Buffers and their pools.
#ifndef STOKER_BUFFER_HPP
#define STOKER_BUFFER_HPP

#include <type_traits>

#include "device.hpp"
#include "stream.hpp"

namespace stoker {

/// Memory from a pool. Calls that take a stream queue their work and return. A timeout is thrown as an Error.
class Buffer : public Handle {
 public:
  /// A buffer's address. While this object lives, the buffer is neither freed nor moved by defragmentation.
  class Address : public Handle {
   public:
    void *data() const noexcept { return data_; }
    size_t size() const noexcept { return size_; }

   private:
    friend class Buffer;
    void *data_ = nullptr;
    size_t size_ = 0;
  };

  Buffer() noexcept = default;

  /// Allocates on the stream's device. Only work queued on that stream from now on may use the memory.
  Buffer(const Stream &stream, size_t size, Timeout timeout = forever) {
    require(stoker_buffer_allocate(stream.get(), size, timeout.milliseconds(), &handle_));
  }

  /// Allocates host memory that is pinned for a device.
  static Buffer pinned(const std::string &device, size_t size, Timeout timeout = forever) {
    Buffer buffer;
    require(stoker_buffer_allocate_pinned(detail::null_if_empty(device), size, timeout.milliseconds(),
                                          &buffer.handle_));
    return buffer;
  }

  Address address() const {
    Address address;
    require(stoker_buffer_address(handle_, &address.data_, &address.size_, &address.handle_));
    return address;
  }

  /// Returns the address, and stops defragmentation from ever moving the buffer.
  void *fix() const {
    void *address = nullptr;
    require(stoker_buffer_address(handle_, &address, nullptr, nullptr));
    return address;
  }

  /// Declares that the caller will use the address on another stream: see stoker_buffer_use.
  void use(const Stream &stream, Timeout timeout = forever) const {
    require(stoker_buffer_use(stream.get(), handle_, timeout.milliseconds()));
  }

  void write(const Stream &stream, size_t offset, const void *source, size_t size, Timeout timeout = forever) const {
    require(stoker_buffer_write(stream.get(), handle_, offset, source, size, timeout.milliseconds()));
  }

  void read(const Stream &stream, size_t offset, void *destination, size_t size, Timeout timeout = forever) const {
    require(stoker_buffer_read(stream.get(), handle_, offset, destination, size, timeout.milliseconds()));
  }

  /// Repeats a value of 1, 2, 4, 8 or 16 bytes over `size` bytes.
  template <class T>
  void fill(const Stream &stream, size_t offset, size_t size, const T &value, Timeout timeout = forever) const {
    static_assert(std::is_trivially_copyable_v<T>);
    require(stoker_buffer_fill(stream.get(), handle_, offset, size, &value, sizeof value, timeout.milliseconds()));
  }

  void copy_from(const Stream &stream, size_t offset, const Buffer &source, size_t source_offset, size_t size,
                 Timeout timeout = forever) const {
    require(stoker_buffer_copy(stream.get(), handle_, offset, source.get(), source_offset, size,
                               timeout.milliseconds()));
  }
};

/// Refers to a device's STOKER_POOL_DEVICE or STOKER_POOL_PINNED, and owns nothing. A timeout is thrown as an Error.
class Pool {
 public:
  explicit Pool(const std::string &device, uint32_t pool = STOKER_POOL_DEVICE)
      : device_(Device(device).name()), pool_(pool) {}

  stoker_pool_statistics statistics() const {
    stoker_pool_statistics statistics{};
    statistics.struct_size = sizeof statistics;
    require(stoker_pool_get_statistics(device_.c_str(), pool_, &statistics));
    return statistics;
  }

  /// Limits the bytes that the pool allocates from the driver. 0 removes the limit.
  void set_limit(size_t bytes) const { require(stoker_pool_set_limit(device_.c_str(), pool_, bytes)); }

  /// Returns the pool's free chunks to the driver. The result is their total size.
  size_t coalesce(Timeout timeout = forever) const {
    size_t released = 0;
    require(stoker_pool_coalesce(device_.c_str(), pool_, timeout.milliseconds(), &released));
    return released;
  }

  /// Compacts the pool, and returns the number of bytes moved.
  size_t defragment(Timeout timeout = forever) const {
    size_t moved = 0;
    require(stoker_pool_defragment(device_.c_str(), pool_, timeout.milliseconds(), &moved));
    return moved;
  }

 private:
  std::string device_;
  uint32_t pool_;
};

}  // namespace stoker

#endif
