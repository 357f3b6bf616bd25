#include "injector.hpp"

#include <dirent.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <atomic>
#include <map>
#include <utility>

#include "check.h"

namespace injector {
namespace {

std::atomic<uint64_t> counts[KINDS], first_failing{UINT64_MAX}, last_failing, injected_count, injected_before_arming;
std::atomic<Kind> armed_kind;
std::atomic<bool> removal_failed;
std::atomic<int64_t> live_blocks, live_large_blocks, live_pages;

// The first failure after `arm` prints a backtrace, which a failed run shows. addr2line resolves its addresses.
bool should_fail(Kind kind, const char *function, int error) {
  const uint64_t number = ++counts[kind];
  if (kind != armed_kind || number < first_failing || number > last_failing) return false;
  if (injected_count++ == injected_before_arming) {
    void *frames[32];
    dprintf(STDERR_FILENO, "failed %s at\n", function);
    backtrace_symbols_fd(frames, backtrace(frames, 32), STDERR_FILENO);
  }
  errno = error;
  return true;
}

// Every function here takes only integers and pointers, so that one signature passes on the arguments of any.
using Word = intptr_t;
using Function = Word(Word, Word, Word, Word, Word, Word, Word);

// A pipe or a terminal does not fail as a disk does.
bool on_a_file(const Word *arguments) {
  struct stat status;
  return static_cast<int>(arguments[0]) > STDERR_FILENO && fstat(static_cast<int>(arguments[0]), &status) == 0 &&
         S_ISREG(status.st_mode);
}

bool takes_something(const Word *arguments) {
  const int command = static_cast<int>(arguments[1]);
  if (command == F_SETLK || command == F_OFD_SETLK) return reinterpret_cast<flock *>(arguments[2])->l_type != F_UNLCK;
  return command == F_DUPFD_CLOEXEC || command == F_ADD_SEALS || command == F_GETLK;
}

bool opens_a_process(const Word *arguments) { return arguments[0] == SYS_pidfd_open; }
bool always(const Word *) { return true; }

enum Failure { minus_one, null, error_number };

struct Import {
  const char *name;
  Kind kind;
  int error;
  Failure failure = minus_one;
  bool (*can_fail)(const Word *arguments) = always;
};

constexpr Import IMPORTS[] = {
    {"open", file, EMFILE},
    {"open64", file, EMFILE},
    {"openat64", file, EMFILE},
    {"opendir", file, EMFILE, null},
    {"fdopendir", file, ENOMEM, null},
    {"readdir64", file, EIO, null},
    {"fstat", file, EIO},
    {"fstat64", file, EIO},
    {"fstatat64", file, EIO},
    {"lstat64", file, EIO},
    {"stat64", file, EIO},
    {"statx", file, EIO},
    {"readlink", file, EIO},
    {"getcwd", file, ENOENT, null},
    {"lseek64", file, EIO},
    {"read", file, EIO, minus_one, on_a_file},
    {"readv", file, EIO, minus_one, on_a_file},
    {"pread64", file, EIO},
    {"write", file, ENOSPC, minus_one, on_a_file},
    {"writev", file, ENOSPC, minus_one, on_a_file},
    {"pwrite64", file, ENOSPC},
    {"ftruncate64", file, ENOSPC},
    {"fsync", file, EIO},
    {"syncfs", file, EIO},
    {"fcntl", file, ENOLCK, minus_one, takes_something},
    {"chmod", file, EIO},
    {"fchmod", file, EIO},
    {"futimens", file, EIO},
    {"utimensat", file, EIO},
    {"mkdir", file, ENOSPC},
    {"linkat", file, ENOSPC},
    {"symlink", file, ENOSPC},
    {"rename", file, EIO},
    {"unlink", file, EIO},
    {"unlinkat", file, EIO},
    {"rmdir", file, EIO},
    {"memfd_create", map, EMFILE},
    {"fallocate64", map, ENOSPC},
    {"pthread_create", task, EAGAIN, error_number},
    {"posix_spawn", task, EAGAIN, error_number},
    {"posix_spawn_file_actions_adddup2", task, ENOMEM, error_number},
    {"pipe2", task, EMFILE},
    {"syscall", task, EMFILE, minus_one, opens_a_process},
    {"socket", socket, EMFILE},
    {"socketpair", socket, EMFILE},
    {"bind", socket, ENOMEM},
    {"listen", socket, ENOMEM},
    {"accept4", socket, EMFILE},
    {"connect", socket, ENOBUFS},
    {"getaddrinfo", socket, -11 /* EAI_SYSTEM */, error_number},
    {"getsockname", socket, ENOBUFS},
    {"getsockopt", socket, ENOBUFS},
    {"setsockopt", socket, ENOBUFS},
    {"send", socket, ENOBUFS},
    {"sendmsg", socket, ENOBUFS},
    {"recv", socket, ENOMEM},
    {"recvmsg", socket, ENOMEM},
    {"eventfd", socket, EMFILE},
    {"epoll_create1", socket, EMFILE},
    {"epoll_ctl", socket, ENOSPC},
};

Function *originals[std::size(IMPORTS)];

template <size_t Index> Word intercept(Word a, Word b, Word c, Word d, Word e, Word f, Word g) {
  const Import &import = IMPORTS[Index];
  const Word arguments[] = {a, b, c};
  if (!import.can_fail(arguments) || !should_fail(import.kind, import.name, import.error)) {
    return originals[Index](a, b, c, d, e, f, g);
  }
  for (auto step : {"unlink", "unlinkat", "rmdir", "openat64", "fdopendir", "readdir64", "statx"}) {
    if (strcmp(import.name, step) == 0) removal_failed = true;
  }
  return import.failure == minus_one ? -1 : import.failure == null ? 0 : import.error;
}

bool should_fail_allocation(const char *function, size_t size) {
  return size >= LARGE && should_fail(allocation, function, ENOMEM);
}

void *counted(void *block, int change) {
  if (block) live_blocks += change;
  // The margin keeps a block that was rounded up to the threshold from counting only now and then.
  if (block && malloc_usable_size(block) >= LARGE - 256) live_large_blocks += change;
  return block;
}

void *own_malloc(size_t size) { return should_fail_allocation("malloc", size) ? nullptr : counted(malloc(size), 1); }

void *own_calloc(size_t count, size_t size) {
  return should_fail_allocation("calloc", count * size) ? nullptr : counted(calloc(count, size), 1);
}

void *own_realloc(void *block, size_t size) {
  if (size > malloc_usable_size(block) && should_fail_allocation("realloc", size)) return nullptr;
  return counted(realloc(counted(block, -1), size), 1);
}

int own_posix_memalign(void **block, size_t alignment, size_t size) {
  const int error = should_fail_allocation("posix_memalign", size) ? ENOMEM : posix_memalign(block, alignment, size);
  if (error == 0) counted(*block, 1);
  return error;
}

void own_free(void *block) { free(counted(block, -1)); }

char *own_realpath(const char *path, char *buffer) {
  char *resolved = should_fail(file, "realpath", EIO) ? nullptr : realpath(path, buffer);
  return buffer ? resolved : static_cast<char *>(counted(resolved, 1));
}

int64_t pages(size_t size) { return static_cast<int64_t>((size + getpagesize() - 1) / getpagesize()); }

void *own_mmap(void *address, size_t size, int access, int flags, int fd, off_t offset) {
  void *start = should_fail(map, "mmap", ENOMEM) ? MAP_FAILED : mmap(address, size, access, flags, fd, offset);
  if (start != MAP_FAILED) live_pages += pages(size);
  return start;
}

int own_munmap(void *start, size_t size) {
  live_pages -= pages(size);
  return munmap(start, size);
}

template <size_t... Index> std::map<std::string, void *> replacements(std::index_sequence<Index...>) {
  ((originals[Index] = reinterpret_cast<Function *>(dlsym(RTLD_DEFAULT, IMPORTS[Index].name))), ...);
  auto address = [](auto function) { return reinterpret_cast<void *>(function); };
  return {{IMPORTS[Index].name, address(intercept<Index>)}...,
          {"malloc", address(own_malloc)},
          {"calloc", address(own_calloc)},
          {"realloc", address(own_realloc)},
          {"posix_memalign", address(own_posix_memalign)},
          {"free", address(own_free)},
          {"realpath", address(own_realpath)},
          {"mmap", address(own_mmap)},
          {"mmap64", address(own_mmap)},
          {"munmap", address(own_munmap)}};
}

}  // namespace

std::vector<std::string> attach(const std::string &name) {
  static const auto ours =
      (pthread_atfork(nullptr, nullptr, disarm), replacements(std::make_index_sequence<std::size(IMPORTS)>()));
  const link_map *library = _r_debug.r_map;
  while (library && !strstr(library->l_name, name.c_str())) library = library->l_next;
  if (!library) FAIL("%s is not loaded", name.c_str());
  std::map<int64_t, ElfW(Xword)> dynamic;
  for (const ElfW(Dyn) *entry = library->l_ld; entry->d_tag != DT_NULL; entry++)
    dynamic[entry->d_tag] = entry->d_un.d_val;

  std::vector<std::string> left_alone;
  for (auto [start, size] : {std::pair(DT_RELA, DT_RELASZ), std::pair(DT_JMPREL, DT_PLTRELSZ)}) {
    const auto *relocations = reinterpret_cast<const ElfW(Rela) *>(dynamic[start]);
    for (size_t i = 0; i < dynamic[size] / sizeof *relocations; i++) {
      const auto &symbol = reinterpret_cast<const ElfW(Sym) *>(dynamic[DT_SYMTAB])[ELF64_R_SYM(relocations[i].r_info)];
      const char *import = reinterpret_cast<const char *>(dynamic[DT_STRTAB]) + symbol.st_name;
      if (symbol.st_shndx != SHN_UNDEF || !*import) continue;
      const auto replacement = ours.find(import);
      if (replacement == ours.end()) {
        left_alone.push_back(import);
        continue;
      }
      const uintptr_t slot = library->l_addr + relocations[i].r_offset;
      CHECK_EQ(mprotect(reinterpret_cast<void *>(slot - slot % getpagesize()), 1, PROT_READ | PROT_WRITE), 0);
      *reinterpret_cast<void **>(slot) = replacement->second;
    }
  }
  // Its first use loads the unwinder, which must not happen inside an injected failure.
  void *frame;
  backtrace(&frame, 1);
  return left_alone;
}

void arm(Kind kind, uint64_t nth, bool persistent) {
  armed_kind = kind;
  injected_before_arming = injected_count.load();
  const uint64_t first = counts[kind] + nth;
  last_failing = persistent ? UINT64_MAX : first;
  first_failing = first;
}

void disarm() { first_failing = UINT64_MAX; }
uint64_t calls(Kind kind) { return counts[kind]; }
uint64_t injected_failures() { return injected_count; }
bool a_removal_failed() { return removal_failed; }
int64_t blocks() { return live_blocks; }
int64_t large_blocks() { return live_large_blocks; }
int64_t mapped_pages() { return live_pages; }

}  // namespace injector
