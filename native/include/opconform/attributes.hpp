#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace opconform {

// The attributes of one call. Each reader rejects a missing or mistyped value by name.
class Attributes {
 public:
  explicit Attributes(const char* json);

  bool has(const char* name) const;  // False for null too.
  bool flag(const char* name) const;
  int64_t integer(const char* name) const;
  double real(const char* name) const;
  const std::string& text(const char* name) const;
  // The position of the attribute's text among the options.
  int choice(const char* name, const std::vector<std::string>& options) const;
  std::vector<int64_t> integers(const char* name) const;
  std::vector<double> reals(const char* name) const;

 private:
  struct Value {
    bool is_list = false;
    std::vector<std::string> items;
  };
  const Value& find(const char* name, bool is_list) const;

  std::map<std::string, Value> values_;
};

}  // namespace opconform
