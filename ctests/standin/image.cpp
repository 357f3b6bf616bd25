#include "image.h"

#include <elf.h>

#include <cctype>
#include <cstdio>
#include <cstring>

#include "kernel.h"

namespace standin {
namespace {

// The bit of st_other that marks a kernel among a cubin's functions.
constexpr unsigned char CUDA_ENTRY = 0x10;

template <class T>
T read_at(const char *image, size_t offset) {
  T value;
  std::memcpy(&value, image + offset, sizeof value);
  return value;
}

std::map<std::string, ptx::Kernel> cubin_entries(ApiCall &call, const char *image) {
  auto header = read_at<Elf64_Ehdr>(image, 0);
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_CUDA) call.fail(CUDA_ERROR_INVALID_IMAGE);
  const bool is_new_format = header.e_ident[EI_ABIVERSION] >= 8;
  uint64_t arch = (is_new_format ? header.e_flags >> 8 : header.e_flags) & 0xff;
  // For the older cards only CUDA 13 writes this format, and a toolkit needs a driver of its own major version.
  if (is_new_format && arch < 100 && call.state.settings.driver_version < 13000) call.fail(CUDA_ERROR_INVALID_IMAGE);
  uint64_t device_arch = call.state.settings.arch;
  if (arch / 10 != device_arch / 10 || arch > device_arch) call.fail(CUDA_ERROR_NO_BINARY_FOR_GPU);

  auto section = [&](size_t index) { return read_at<Elf64_Shdr>(image, header.e_shoff + index * header.e_shentsize); };
  std::map<std::string, ptx::Kernel> kernels;
  for (size_t index = 0; index < header.e_shnum; ++index) {
    Elf64_Shdr table = section(index);
    if (table.sh_type != SHT_SYMTAB) continue;
    const char *strings = image + section(table.sh_link).sh_offset;
    for (size_t offset = 0; offset < table.sh_size; offset += sizeof(Elf64_Sym)) {
      auto symbol = read_at<Elf64_Sym>(image, table.sh_offset + offset);
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && (symbol.st_other & CUDA_ENTRY)) {
        kernels[strings + symbol.st_name] = {};
      }
    }
  }
  return kernels;
}

// The first four directives, names and numbers, without comments and punctuation.
std::vector<std::string> ptx_words(const char *text) {
  auto in_word = [](char c) { return c && (std::isalnum(static_cast<unsigned char>(c)) || std::strchr("._$%", c)); };
  std::vector<std::string> words;
  while (*text && words.size() < 4) {
    if (text[0] == '/' && (text[1] == '/' || text[1] == '*')) {
      const char *closer = text[1] == '/' ? "\n" : "*/";
      const char *end = std::strstr(text + 2, closer);
      if (!end) break;
      text = end + std::strlen(closer);
    } else if (in_word(*text)) {
      const char *start = text;
      while (in_word(*text)) ++text;
      words.emplace_back(start, text);
    } else {
      ++text;
    }
  }
  return words;
}

std::map<std::string, ptx::Kernel> ptx_entries(ApiCall &call, const char *text) {
  auto words = ptx_words(text);
  if (words.size() < 4 || words[0] != ".version" || words[2] != ".target") call.fail(CUDA_ERROR_INVALID_IMAGE);
  unsigned major = 0, minor = 0, arch = 0;
  if (std::sscanf(words[1].c_str(), "%u.%u", &major, &minor) != 2) call.fail(CUDA_ERROR_INVALID_PTX);
  if (std::sscanf(words[3].c_str(), "sm_%u", &arch) != 1) call.fail(CUDA_ERROR_INVALID_PTX);
  // PTX 8.x came with CUDA 12.x, and 9.x with 13.x.
  if ((major + 4) * 1000 + minor * 10 > call.state.settings.driver_version) {
    call.fail(CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
  }
  if (arch > call.state.settings.arch) call.fail(CUDA_ERROR_INVALID_PTX);
  return load_kernels(call, text);
}

}  // namespace

std::map<std::string, ptx::Kernel> read_entries(ApiCall &call, const void *image) {
  auto bytes = static_cast<const char *>(image);
  return std::strncmp(bytes, ELFMAG, SELFMAG) == 0 ? cubin_entries(call, bytes) : ptx_entries(call, bytes);
}

}  // namespace standin
