#include "cli/check/expect.h"

#include <cmath>
#include <limits>
#include <sstream>

#include "runtime/tensor/strided.h"

namespace halograd::check {
namespace {

bool is_close(DType dtype, const Cell& found, const Cell& expected) {
  if ((expected.taints & kOutOfRange) != 0) return true;
  if (expected.is_any_non_finite()) return !std::isfinite(found.value);
  if (std::isnan(found.value) || std::isnan(expected.value)) {
    return std::isnan(found.value) && std::isnan(expected.value);
  }
  if (found.value == expected.value) return true;
  const double tolerance = found.error + expected.error;
  if (std::isinf(found.value) && std::isfinite(expected.value)) {
    const double toward = found.value > 0 ? expected.value : -expected.value;
    return toward + tolerance >= largest_finite(dtype);
  }
  return std::abs(found.value - expected.value) <= tolerance;
}

std::string position_text(const Sizes& shape, int64_t offset) {
  Sizes position(shape.size());
  for (size_t dim = shape.size(); dim-- > 0; offset /= shape[dim])
    position[dim] = offset % shape[dim];
  return internal::shape_text(position);
}

}  // namespace

std::string number_text(double value) {
  std::ostringstream text;
  text.precision(std::numeric_limits<double>::digits10);
  text << value;
  return text.str();
}

void expect_close(const std::string& what, const Array& found, const Array& expected) {
  if (found.defined != expected.defined) {
    throw Failure(what + (found.defined ? " should be absent" : " is missing"));
  }
  if (found.spec() != expected.spec()) {
    throw Failure(what + " is " + found.spec().text() + ", not " + expected.spec().text());
  }
  size_t wrong = 0;
  size_t first = 0;
  for (size_t at = 0; at < found.cells.size(); ++at) {
    if (!is_close(found.dtype, found.cells[at], expected.cells[at]) && wrong++ == 0) first = at;
  }
  if (wrong == 0) return;
  throw Failure(what + " is " + number_text(found.cells[first].value) + " at " +
                position_text(found.shape, static_cast<int64_t>(first)) + ", not " +
                number_text(expected.cells[first].value) + " within " +
                number_text(found.cells[first].error + expected.cells[first].error) + " (" +
                std::to_string(wrong) + " of " + std::to_string(found.cells.size()) +
                " elements differ)");
}

void expect_close(const std::string& what, const Op& op, const Arrays& found,
                  const Arrays& expected) {
  if (found.size() != expected.size()) throw Failure(what + " has the wrong number of outputs");
  const std::vector<std::string> names = op.output_names();
  for (size_t output = 0; output < found.size(); ++output) {
    expect_close(what + " " + names[output], found[output], expected[output]);
  }
}

void expect_close(const std::string& what, const Op& op, const ArraySlots& found,
                  const ArraySlots& expected) {
  if (found.size() != expected.size()) throw Failure(what + " has the wrong number of slots");
  const std::vector<std::string> names = op.argument_names();
  const Array absent;
  const auto entry_of = [&](const Arrays& slot, size_t entry) {
    return entry < slot.size() ? &slot[entry] : &absent;
  };
  for (size_t parameter = 0; parameter < found.size(); ++parameter) {
    const size_t entries = std::max(found[parameter].size(), expected[parameter].size());
    for (size_t entry = 0; entry < entries; ++entry) {
      std::string name = what + " " + names[parameter];
      if (entries > 1) name += "[" + std::to_string(entry) + "]";
      expect_close(name, *entry_of(found[parameter], entry), *entry_of(expected[parameter], entry));
    }
  }
}

void expect_arguments(const Op& op, const Arguments& found, const ArrayArguments& expected) {
  ArraySlots found_slots;
  ArraySlots expected_slots;
  for (const Argument& argument : found) found_slots.push_back(to_arrays(argument.tensors));
  for (const ArgumentOf<Array>& argument : expected) expected_slots.push_back(argument.tensors);
  expect_close("after the call, the argument", op, found_slots, expected_slots);
}

Error expect_error(const std::string& what, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  throw Failure(what + " raises no error");
}

}  // namespace halograd::check
