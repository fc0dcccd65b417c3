#include "opconform/attributes.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "opconform/errors.hpp"

namespace opconform {
namespace {

// Reads the flat JSON of a call. Numbers stay text until a kernel says which type it wants.
class Scanner {
 public:
  explicit Scanner(const char* text) : next_(text) {}

  bool take(char token) {
    next_ += std::strspn(next_, " \t\r\n");
    if (*next_ != token) return false;
    ++next_;
    return true;
  }

  void expect(char token) { require(take(token), "malformed attributes: expected ", token); }

  std::string scalar() {
    if (take('"')) return rest_of_string();
    const char* start = next_;
    next_ += std::strcspn(next_, ",]} \t\r\n");
    require(next_ != start, "malformed attributes: expected a value");
    return {start, next_};
  }

  template <class ReadItem>
  void items_until(char closer, ReadItem read_item) {
    if (take(closer)) return;
    do read_item();
    while (take(','));
    expect(closer);
  }

 private:
  std::string rest_of_string() {
    std::string text;
    for (; *next_ != '"'; text += *next_++) {
      require(*next_ != '\0', "malformed attributes: a string does not end");
      if (*next_ != '\\') continue;
      ++next_;
      require(*next_ == '"' || *next_ == '\\', "attribute text may not hold control characters");
    }
    ++next_;
    return text;
  }

  const char* next_;
};

template <class Number>
Number parse(const std::string& text, const char* name, const char* kind) {
  Number number{};
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, number);
  require(parsed.ec == std::errc() && parsed.ptr == end, name, " must be ", kind, ", not ",
          text.c_str());
  return number;
}

}  // namespace

Attributes::Attributes(const char* json) {
  Scanner scanner(json ? json : "{}");
  scanner.expect('{');
  scanner.items_until('}', [&] {
    const std::string name = scanner.scalar();
    scanner.expect(':');
    Value value;
    value.is_list = scanner.take('[');
    if (value.is_list) {
      scanner.items_until(']', [&] { value.items.push_back(scanner.scalar()); });
    } else {
      value.items.push_back(scanner.scalar());
    }
    if (value.is_list || value.items[0] != "null") values_[name] = value;
  });
}

const Attributes::Value& Attributes::find(const char* name, bool is_list) const {
  require(has(name), "the attribute ", name, " is missing");
  const Value& value = values_.at(name);
  require(value.is_list == is_list, name, is_list ? " must be a list" : " must not be a list");
  return value;
}

bool Attributes::has(const char* name) const {
  return values_.count(name) != 0;
}

const std::string& Attributes::text(const char* name) const {
  return find(name, false).items[0];
}

bool Attributes::flag(const char* name) const {
  return choice(name, {"false", "true"}) == 1;
}

int64_t Attributes::integer(const char* name) const {
  return parse<int64_t>(text(name), name, "a 64-bit integer");
}

double Attributes::real(const char* name) const {
  return parse<double>(text(name), name, "a number");
}

int Attributes::choice(const char* name, const std::vector<std::string>& options) const {
  const auto found = std::find(options.begin(), options.end(), text(name));
  if (found != options.end()) return int(found - options.begin());
  std::string valid;
  for (const auto& option : options) valid += (valid.empty() ? "" : ", ") + option;
  reject(name, " must be one of ", valid, ", not ", text(name));
}

std::vector<int64_t> Attributes::integers(const char* name) const {
  std::vector<int64_t> numbers;
  for (const auto& item : find(name, true).items) {
    numbers.push_back(parse<int64_t>(item, name, "a list of 64-bit integers"));
  }
  return numbers;
}

std::vector<double> Attributes::reals(const char* name) const {
  std::vector<double> numbers;
  for (const auto& item : find(name, true).items) {
    numbers.push_back(parse<double>(item, name, "a list of numbers"));
  }
  return numbers;
}

}  // namespace opconform
