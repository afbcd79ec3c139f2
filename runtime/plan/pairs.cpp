#include "runtime/plan/pairs.h"

#include <algorithm>

#include "ops/ir/shape_class.h"
#include "runtime/packs/isa.h"

namespace halograd::internal {
namespace {

bool can_run(const Kernel& form, const Geometry& geometry) {
  const int entry = form.entries[entry_index(Arithmetic::F32, ShapeClass::Any)];
  return entry != kNone && geometry.call.op.file->kernels[entry] != nullptr &&
         std::ranges::all_of(form.buffers, [&](const Buffer& buffer) {
           const Geometry::View& view = geometry.views[buffer.slot];
           return !buffer.holds_pairs || (view.dtype == DType::BF16 && !view.empty);
         });
}

}  // namespace

std::optional<Fit> choose_paired_form(const Geometry& geometry, const Step& step, NodeId when) {
  // Copying an element takes as long as pairs save on this many products.
  constexpr double kProductsForEachCopy = 8;
  std::optional<Fit> best;
  if (arithmetic_of(geometry.call.dtype) != Arithmetic::F32) return best;
  for (const Kernel& form : step.forms) {
    if (form.paired == 0 || form.when != when || !can_run(form, geometry) ||
        !multiplies_bf16_pairs())
      continue;
    for (const int dim : geometry.dims_of(form.paired)) {
      if (geometry.extents[dim] % 2 != 0) continue;
      Fit fit(geometry, form, dim);
      double products = 1;
      for (size_t loop = 0; loop < form.loops.size(); ++loop)
        products *= static_cast<double>(fit.extent(loop));
      const bool pays = static_cast<double>(fit.copied()) * kProductsForEachCopy <= products;
      if (pays && fit.is_within_limits() && (!best || fit.copied() < best->copied()))
        best = std::move(fit);
    }
  }
  return best;
}

}  // namespace halograd::internal
