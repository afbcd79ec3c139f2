// The planner drops unit dimensions, sorts the others by stride, and merges them into the kernel's
// loops. It picks the form that needs the fewest copies, and copies the tensors that still misfit.
#include "runtime/core/planner.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "halograd/internal/shape_class.h"
#include "runtime/core/copy.h"
#include "runtime/core/errors.h"
#include "runtime/core/kernel_call.h"
#include "runtime/core/sorting.h"
#include "runtime/core/strided.h"
#include "runtime/core/thread_pool.h"

namespace halograd::internal {
namespace {

/// Indices into Geometry::extents, innermost first.
using Dims = std::vector<int>;

/// The dimensions of one entry of a call, and the strides of a step's tensors along them.
class Geometry {
 public:
  Geometry(const Variant& variant, const Binding& entry, const Step& step, const Tensors& tensors)
      : strides(variant.slots.size()) {
    for (size_t axis = 0; axis < variant.axes.size(); ++axis) {
      first_dim_.push_back(static_cast<int>(extents.size()));
      for (const Sym& extent : entry.extents(static_cast<int>(axis)))
        extents.push_back(extent.integer());
    }
    first_dim_.push_back(static_cast<int>(extents.size()));
    for (const std::vector<int>* slots : {&step.reads, &step.writes}) {
      for (const int slot : *slots)
        add_strides(slot, entry.placement(variant.slots[slot]), tensors[slot]);
    }
  }

  /// The dimensions of `axes` that have other than one element, in row-major order from the inside.
  [[nodiscard]] Dims dims_of(AxisSet axes) const {
    Dims dims;
    for (int axis = static_cast<int>(first_dim_.size()) - 2; axis >= 0; --axis) {
      if (!contains(axes, axis)) continue;
      for (int dim = first_dim_[axis + 1] - 1; dim >= first_dim_[axis]; --dim) {
        if (extents[dim] != 1) dims.push_back(dim);
      }
    }
    return dims;
  }

  [[nodiscard]] int64_t size(const Dims& dims) const {
    int64_t product = 1;
    for (const int dim : dims) product *= extents[dim];
    return product;
  }

  /// Whether stepping `outer` once is the same as stepping `inner` past its end.
  [[nodiscard]] bool continues(int slot, int inner, int outer) const {
    return strides[slot][outer] == strides[slot][inner] * extents[inner];
  }

  Sizes extents;
  std::vector<Sizes> strides;  ///< By slot and dimension; 0 along dimensions that a slot lacks.

 private:
  void add_strides(int slot, const Placement& placement, const Tensor& tensor) {
    strides[slot].assign(extents.size(), 0);
    for (size_t dim = 0; dim < placement.size(); ++dim) {
      int64_t stride = tensor.strides()[dim];
      for (auto part = placement[dim].rbegin(); part != placement[dim].rend(); ++part) {
        if (part->axis == kNone) continue;
        const int index = first_dim_[part->axis] + part->index;
        strides[slot][index] = stride;
        stride *= extents[index];
      }
    }
  }

  std::vector<int> first_dim_;
};

/// Infinity stands for the end of an integer dtype's range.
int64_t saturated(const Sym& value, DType dtype) {
  if (!value.is_real() || !std::isinf(value.real())) return value.integer();
  if (dtype == DType::Bool || dtype == DType::U8) return value.real() < 0 ? 0 : UINT8_MAX;
  const int64_t highest = INT64_MAX >> (64 - 8 * element_size(dtype));
  return value.real() < 0 ? -highest - 1 : highest;
}

/// How one tensor reaches a kernel.
struct Passage {
  std::vector<BufferDim> dims;
  bool staged = false;        ///< It goes through a dense copy.
  int64_t elements = 1;       ///< In that copy.
  std::vector<CopyDim> copy;  ///< From the tensor to that copy.
};

class Plan {
 public:
  Plan(const Geometry& geometry, const Kernel& kernel)
      : geometry_(geometry), kernel_(kernel), loop_dims_(kernel.loops.size()) {
    for (size_t loop = 0; loop < kernel.loops.size(); ++loop) {
      const auto same_axes = [&](const Loop& other) {
        return other.axes == kernel.loops[loop].axes;
      };
      if (std::none_of(kernel.loops.begin(), kernel.loops.begin() + static_cast<long>(loop),
                       same_axes)) {
        fill_loops(loop);
      }
    }
    for (const Buffer& buffer : kernel.buffers) {
      passages_.push_back(direct(buffer));
      if (!passages_.back().staged) continue;
      passages_.back() = staged(buffer);
      copied_ += passages_.back().elements;
    }
  }

  /// Lower is better. A short innermost loop leaves most of each vector unused.
  [[nodiscard]] double cost() const {
    constexpr double kVector = 16;
    constexpr double kCostOfCopy = 2;
    const auto inner = static_cast<double>(std::max<int64_t>(geometry_.size(loop_dims_[0]), 1));
    return kCostOfCopy * static_cast<double>(copied_) +
           static_cast<double>(touched()) * std::max(1.0, kVector / inner);
  }

  void run(const BoundCall& call, const Binding& entry, const Tensors& tensors) {
    const DType real = compute_dtype(call.dtype);
    KernelCall arguments(call.op.name, kernel_.loops.size() + kernel_.scalars.size(),
                         kernel_.buffers.size(), kernel_.buffers.size() * kernel_.loops.size());
    for (const Dims& dims : loop_dims_) arguments.add_extent(geometry_.size(dims));
    for (const NodeId scalar : kernel_.scalars) {
      const Sym value = entry.evaluate(scalar);
      if (call.variant->nodes[scalar].type == ValueType::Real && is_floating(real)) {
        arguments.add_real(value.real());
      } else {
        arguments.add_integer(saturated(value, call.dtype));
      }
    }

    Tensors copies(kernel_.buffers.size());
    for (size_t index = 0; index < copies.size(); ++index) {
      const Buffer& buffer = kernel_.buffers[index];
      const Tensor& tensor = tensors[buffer.slot];
      const Slot& slot = call.variant->slots[buffer.slot];
      const DType wanted = slot.type == ValueType::Real ? real : call.dtype_of(slot, entry);
      Passage& passage = passages_[index];
      if (tensor.numel() == 0) {
        for (BufferDim& dim : passage.dims) dim.stride = 0;
        arguments.add_buffer(nothing(), passage.dims);
        continue;
      }
      if (!passage.staged && tensor.dtype() != wanted) passage = staged(buffer);
      if (passage.staged) {
        copies[index] = Tensor::empty({passage.elements}, wanted);
        if (!buffer.written) {
          copy_elements(copies[index].raw_data(), wanted, tensor.raw_data(), tensor.dtype(),
                        passage.copy);
        }
      }
      arguments.add_buffer((passage.staged ? copies[index] : tensor).raw_data(), passage.dims);
    }
    arguments.run(entry_point(call, real), touched() >= kFewestThreadedElements);

    for (size_t index = 0; index < copies.size(); ++index) {
      if (!kernel_.buffers[index].written || !copies[index].defined()) continue;
      const Tensor& tensor = tensors[kernel_.buffers[index].slot];
      std::vector<CopyDim>& dims = passages_[index].copy;
      for (CopyDim& dim : dims) std::swap(dim.to_stride, dim.from_stride);
      copy_elements(tensor.raw_data(), tensor.dtype(), copies[index].raw_data(),
                    copies[index].dtype(), dims);
    }
  }

 private:
  /// Stands in for an empty tensor, which a clamped index may still read at position 0.
  static void* nothing() {
    alignas(64) static std::array<int64_t, 4 * kSplatLength> zeros{};
    return &zeros[zeros.size() / 2];
  }

  [[nodiscard]] hg_kernel entry_point(const BoundCall& call, DType real) const {
    const int entry = entry_for(kernel_, arithmetic_of(real),
                                [&](int loop) { return geometry_.size(loop_dims_[loop]); });
    if (entry == kNone) {
      fail(call.op.name, call.op.parameters[0].name,
           std::string("this build has no kernel for ") + dtype_name(call.dtype),
           ErrorKind::Unsupported);
    }
    return call.op.file->kernels[entry];
  }

  [[nodiscard]] int64_t touched() const {
    int64_t total = 0;
    for (const Passage& passage : passages_) {
      int64_t elements = 1;
      for (const BufferDim& dim : passage.dims) elements *= dim.extent;
      total += elements;
    }
    return total;
  }

  /// The first tensor that is broadcast along neither dimension decides, and the lead goes first.
  [[nodiscard]] bool lies_inside(int a, int b) const {
    for (size_t turn = 0; turn <= kernel_.buffers.size(); ++turn) {
      const Sizes& strides =
          geometry_.strides[kernel_.buffers[turn == 0 ? kernel_.lead : turn - 1].slot];
      if (strides[a] != 0 && strides[b] != 0 && std::abs(strides[a]) != std::abs(strides[b])) {
        return std::abs(strides[a]) < std::abs(strides[b]);
      }
    }
    return false;
  }

  /// Shares out the dimensions among the loops that have the axes of loop `first`.
  void fill_loops(size_t first) {
    const Loop& loop = kernel_.loops[first];
    Dims dims = geometry_.dims_of(loop.axes);
    for (size_t next = 1; next < dims.size() && !loop.ordered; ++next) {
      for (size_t i = next; i > 0 && lies_inside(dims[i], dims[i - 1]); --i)
        std::swap(dims[i], dims[i - 1]);
    }
    size_t current = first;
    for (size_t i = 0; i < dims.size(); ++i) {
      const auto breaks = [&](const Buffer& buffer) {
        return !geometry_.continues(buffer.slot, dims[i - 1], dims[i]);
      };
      if (i > 0 && std::any_of(kernel_.buffers.begin(), kernel_.buffers.end(), breaks)) {
        for (size_t later = current + 1; later < kernel_.loops.size(); ++later) {
          if (kernel_.loops[later].axes != loop.axes) continue;
          current = later;
          break;
        }
      }
      loop_dims_[current].push_back(dims[i]);
    }
  }

  [[nodiscard]] Dims dims_along(AxisSet loops) const {
    Dims dims;
    for (size_t loop = 0; loop < loop_dims_.size(); ++loop) {
      if (!contains(loops, static_cast<int>(loop))) continue;
      dims.insert(dims.end(), loop_dims_[loop].begin(), loop_dims_[loop].end());
    }
    return dims;
  }

  /// The tensor as it is. `staged` is set if the kernel cannot take it so.
  [[nodiscard]] Passage direct(const Buffer& buffer) const {
    Passage passage;
    for (const AxisSet loops : buffer.dims) {
      const Dims dims = dims_along(loops);
      for (size_t i = 1; i < dims.size(); ++i) {
        passage.staged |= !geometry_.continues(buffer.slot, dims[i - 1], dims[i]);
      }
      passage.dims.push_back(
          {geometry_.size(dims), dims.empty() ? 1 : geometry_.strides[buffer.slot][dims[0]]});
    }
    passage.staged |= buffer.inner_stride != InnerStride::Any && passage.dims[0].stride != 1;
    return passage;
  }

  /// A dense copy, in which a broadcast dimension stays broadcast wherever the kernel allows that.
  [[nodiscard]] Passage staged(const Buffer& buffer) const {
    const Sizes& strides = geometry_.strides[buffer.slot];
    Passage passage{.staged = true};
    for (const AxisSet loops : buffer.dims) {
      const Dims dims = dims_along(loops);
      const int64_t extent = geometry_.size(dims);
      const InnerStride rule = passage.dims.empty() ? buffer.inner_stride : InnerStride::Any;
      const bool broadcast =
          std::all_of(dims.begin(), dims.end(), [&](int dim) { return strides[dim] == 0; });
      if (broadcast && rule == InnerStride::Any) {
        passage.dims.push_back({extent, 0});
      } else if (broadcast && rule == InnerStride::UnitOrSplat && extent > kSplatLength) {
        passage.dims.push_back({extent, 0});
        passage.copy.push_back({kSplatLength, 1, 0});
        passage.elements = kSplatLength;
      } else {
        passage.dims.push_back({extent, passage.elements});
        for (const int dim : dims) {
          passage.copy.push_back({geometry_.extents[dim], passage.elements, strides[dim]});
          passage.elements *= geometry_.extents[dim];
        }
      }
    }
    return passage;
  }

  const Geometry& geometry_;
  const Kernel& kernel_;
  std::vector<Dims> loop_dims_;
  std::vector<Passage> passages_;
  int64_t copied_ = 0;
};

void copy_step(const Geometry& geometry, const Variant& variant, const Step& step,
               const Tensors& tensors) {
  const int from = step.reads[0];
  const int to = step.writes[0];
  std::vector<CopyDim> dims;
  for (const int dim : geometry.dims_of(variant.slots[to].axes())) {
    dims.push_back({geometry.extents[dim], geometry.strides[to][dim], geometry.strides[from][dim]});
  }
  copy_elements(tensors[to].raw_data(), tensors[to].dtype(), tensors[from].raw_data(),
                tensors[from].dtype(), std::move(dims));
}

}  // namespace

void run_step(const BoundCall& call, const Binding& entry, const Step& step,
              const Tensors& tensors) {
  if (std::all_of(step.writes.begin(), step.writes.end(),
                  [&](int slot) { return tensors[slot].numel() == 0; })) {
    return;
  }
  if (step.sorts != kNone) return run_sort(call, entry, step, tensors);
  const Geometry geometry(*call.variant, entry, step, tensors);
  if (step.forms.empty()) return copy_step(geometry, *call.variant, step, tensors);
  std::optional<Plan> best;
  for (const Kernel& form : step.forms) {
    Plan plan(geometry, form);
    if (!best || plan.cost() < best->cost()) best.emplace(std::move(plan));
  }
  if (best) best->run(call, entry, tensors);
}

}  // namespace halograd::internal
