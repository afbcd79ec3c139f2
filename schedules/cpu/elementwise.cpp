// Maps and gathers: one vectorized pass, in tasks of a fixed size.
#include "schedules/cpu/schedules.h"

namespace halograd::internal {
namespace {

/// Whether an input is read at positions that move with the innermost loop, as in padding.
bool slides(const KernelGraph& kernel) {
  for (size_t buffer = 0; buffer < kernel.values.size(); ++buffer) {
    const Buffer& input = kernel.kernel.buffers[buffer];
    if (input.inner_stride == InnerStride::UnitOrSplat && input.dims[0] != 1) return true;
  }
  return false;
}

/// Outputs may share memory with inputs, so each input is read once before anything is stored.
std::vector<Func> read_into_registers(Lowering& lowering, AxisSet loops) {
  std::vector<Func> registers;
  for (const NodeId id : lowering.kernel().nodes_of<ir::Load>()) {
    if (lowering.graph()[id].axes != loops) continue;
    Point point = Lowering::point(loops);
    point.guard = Lowering::var(0) < lowering.extent(0);
    point.guarded = axis_bit(0);
    Func loaded("loaded");
    loaded(Lowering::vars(loops)) = lowering.value(id, point);
    lowering.provide({id}, loaded);
    registers.push_back(loaded);
  }
  return registers;
}

}  // namespace

void schedule_elementwise(Lowering& lowering) {
  const KernelGraph& kernel = lowering.kernel();
  for (const Stage& stage : find_stages(kernel)) compute_up_front(lowering, stage);

  const std::vector<std::vector<int>> groups = kernel.output_groups();
  const AxisSet loops = kernel.loops_of(groups[0][0]);
  const int lanes = lowering.knobs().lanes;
  const bool is_one_pass = groups.size() == 1 && loops != 0;
  if (is_one_pass && kernel.kernel.in_place && groups[0].size() > 1) {
    const std::vector<Func> registers = read_into_registers(lowering, loops);
    const Func output = lowering.define_output(groups[0]);
    vectorize_and_spread(lowering, output, loops, lanes, true);
    for (Func loaded : registers) {
      loaded.compute_at(output, vector_loop())
          .bound_extent(Lowering::var(0), lanes)
          .vectorize(Lowering::var(0));
    }
  } else if (is_one_pass && slides(kernel)) {
    vectorize_and_spread(lowering, lowering.define_output(groups[0]), loops, lanes, true);
  } else {
    write_outputs(lowering);
  }
}

}  // namespace halograd::internal
