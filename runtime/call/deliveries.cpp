#include "runtime/call/deliveries.h"

#include "runtime/base/errors.h"
#include "runtime/device/device_scope.h"
#include "runtime/plan/copy.h"
#include "runtime/tensor/strided.h"

namespace halograd::internal {

bool collide(const Tensor& a, const Tensor& b) {
  return may_overlap(a, b) &&
         (a.raw_data() == b.raw_data() || (is_dense(layout_of(a)) && is_dense(layout_of(b))));
}

void Deliveries::add(const std::string& name, const Tensor& destination, const Tensor& result) {
  if (destination.dtype() != result.dtype() || destination.shape() != result.shape()) {
    fail(op_, name, "must be " + spec_of(result).text() + ", not " + spec_of(destination).text());
  }
  if (!can_serve_on(destination, result.device()))
    refuse_device(op_, name, destination, "the call", result.device());
  if (!has_values(destination)) fail(op_, name, "has no data");
  if (repeats_elements(destination)) fail(op_, name, "is written, but repeats elements");
  for (const Tensor& earlier : destinations_) {
    if (collide(earlier, destination)) fail(op_, name, kCollides);
  }
  destinations_.push_back(destination);
  results_.push_back(result);
}

void Deliveries::write() {
  if (results_.empty()) return;
  // A result may be a view of an input, and that input a destination.
  for (Tensor& result : results_) {
    const auto overlaps = [&](const Tensor& destination) {
      return may_overlap(destination, result);
    };
    if (std::ranges::any_of(destinations_, overlaps)) result = copy_of(result, result.dtype());
  }
  const Device device = results_[0].device();
  std::optional<DeviceScope> scope;
  if (!is_cpu(device)) scope.emplace(op_, device);
  Plan plan(op_, 2 * results_.size(), device.kind);
  std::vector<char*> buffers;
  const auto operand = [&](const Tensor& tensor) {
    if (scope) note_use(*scope, tensor);
    buffers.push_back(tensor.body().data);
    return Operand{{static_cast<int>(buffers.size()) - 1}, tensor.body().layout};
  };
  for (size_t index = 0; index < results_.size(); ++index)
    plan_copy(plan, operand(destinations_[index]), operand(results_[index]));
  buffers.resize(plan.buffer_count());
  plan.run(buffers);
  for (const Tensor& destination : destinations_) ++destination.body().storage().version;
}

}  // namespace halograd::internal
