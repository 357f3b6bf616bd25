// The signature of each export in stoker.h. table.py generates the table.
#pragma once

#include <stoker.h>

#include <cstring>
#include <vector>

// Any argument, in the low bytes.
struct RawArg {
  uint64_t bits = 0;

  template <class T>
  static RawArg of(T value) {
    RawArg argument;
    std::memcpy(&argument.bits, &value, sizeof value);
    return argument;
  }

  template <class T>
  operator T() const {
    T value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
  }
};

enum class Kind {
  Handle, Size, Unsigned, Signed, Real, Flags, Timeout, StructSize,
  Text, Bytes, Callback, User, Input, Output, Struct,
};

// A parameter, a field, or what a pointer points at. Of an array it is the first element.
struct Part {
  const char *name;
  Kind kind;
  size_t offset, size;
  // A struct's fields, or the one thing that an input or output points at.
  std::vector<Part> parts;

  bool is_sized() const { return kind == Kind::Struct && parts[0].kind == Kind::StructSize; }
};

struct Export {
  const char *name;
  stoker_status (*call)(const RawArg *args);
  std::vector<Part> parameters;
};

std::vector<Export> all_exports();
