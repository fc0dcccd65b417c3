#include <cstdio>

#include "opconform/kernel.hpp"

namespace opconform {
namespace {

struct Entry {
  OpconformOperator description;
  Kernel kernel;
};

std::vector<Entry>& entries() {
  static std::vector<Entry> all;
  return all;
}

Kernel find_kernel(const char* name) {
  for (const Entry& entry : entries()) {
    if (std::strcmp(entry.description.name, name) == 0) return entry.kernel;
  }
  reject("this library has no such operator");
}

int32_t fail(OpconformCall& raw, int32_t status, const std::exception& error) {
  std::snprintf(raw.message, sizeof(raw.message), "%s: %s", raw.name, error.what());
  return status;
}

int32_t execute(OpconformCall& raw, bool planning) {
  try {
    const Kernel kernel = find_kernel(raw.name);
    Call call(raw, planning);
    kernel(call);
    call.finish();
    return OPCONFORM_OK;
  } catch (const std::invalid_argument& error) {
    return fail(raw, OPCONFORM_INVALID, error);
  } catch (const std::exception& error) {
    return fail(raw, OPCONFORM_FAILED, error);
  }
}

}  // namespace

Registration::Registration(const char* name, Kernel kernel, uint32_t host_inputs) {
  entries().push_back({{name, host_inputs}, kernel});
}

}  // namespace opconform

int32_t opconform_abi_version() {
  return OPCONFORM_ABI_VERSION;
}

const OpconformOperator* opconform_operator(int32_t index) {
  const auto& all = opconform::entries();
  return index >= 0 && size_t(index) < all.size() ? &all[index].description : nullptr;
}

int32_t opconform_plan(OpconformCall* call) {
  return opconform::execute(*call, true);
}

int32_t opconform_run(OpconformCall* call) {
  return opconform::execute(*call, false);
}
