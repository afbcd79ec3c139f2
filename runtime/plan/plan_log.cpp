#include "runtime/plan/plan_log.h"

#include "runtime/plan/fit.h"

namespace halograd::internal {

void PlanLog::add_kernel(const Fit& fit) {
  const Geometry& geometry = fit.geometry();
  int64_t bytes = 0;
  for (const Buffer& buffer : fit.kernel().buffers) {
    const Geometry::View& view = geometry.views[buffer.slot];
    Dims dims = geometry.dims_of(geometry.call.variant->slots[buffer.slot].axes());
    std::erase_if(dims, [&](int dim) { return view.strides[dim] == 0; });
    bytes += view.empty ? 0 : geometry.size(dims) * static_cast<int64_t>(element_size(view.dtype));
  }
  entries.push_back({&geometry.call.op, &fit.kernel(), bytes, fit.staged_bytes(), is_in_block_});
}

void PlanLog::begin_blocks(const Geometry& geometry, const Cuts& chosen) {
  if (chosen.cuts.empty()) return;
  const auto size = static_cast<int64_t>(element_size(compute_dtype(geometry.call.dtype)));
  entries.push_back(
      {.op = &geometry.call.op, .bytes = chosen.elements * size, .cuts = chosen.cuts});
  is_in_block_ = true;
}

}  // namespace halograd::internal
