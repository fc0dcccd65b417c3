#pragma once

#include <sstream>
#include <stdexcept>

namespace opconform {

// Reaches the host as OPCONFORM_INVALID, with the parts as its message.
template <class... Parts>
[[noreturn]] __attribute__((cold, noinline)) void reject(Parts... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::invalid_argument(message.str());
}

template <class... Parts>
void require(bool holds, Parts... parts) {
  if (!holds) reject(parts...);
}

}  // namespace opconform
