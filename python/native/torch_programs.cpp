// Runs compiled programs on PyTorch's tensors.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "halograd/files.h"
#include "python/native/gil.h"
#include "python/native/records.h"
#include "python/native/torch_host.h"
#include "runtime/base/errors.h"
#include "runtime/compiled/compiled_program.h"
#include "runtime/plan/kept_stages.h"
#include "runtime/tensor/strided.h"

namespace halograd::python {
namespace {

std::vector<const internal::LoadedOp*> loaded_ops(const std::vector<Op>& ops) {
  std::vector<const internal::LoadedOp*> loaded;
  loaded.reserve(ops.size());
  for (const Op& op : ops) loaded.push_back(&op.loaded());
  return loaded;
}

bool lies_as(const hg_tensor& tensor, const internal::TensorLayout& layout) {
  const hg_dtype dtype = internal::c_dtype(layout.dtype);
  bool is_alike = tensor.device.device_type == HG_CPU && tensor.dtype.code == dtype.code &&
                  tensor.dtype.bits == dtype.bits && tensor.ndim == std::ssize(layout.shape) &&
                  (tensor.data != nullptr || layout.numel == 0);
  for (int dim = 0; is_alike && dim < tensor.ndim; ++dim) {
    is_alike =
        tensor.shape[dim] == layout.shape[dim] &&
        (tensor.strides[dim] == layout.strides[dim] || layout.shape[dim] == 1 || layout.numel == 0);
  }
  return is_alike;
}

class TorchProgram {
 public:
  TorchProgram(const TorchHost& host, nb::handle code, const std::vector<Op>& ops, bool recycles)
      : host_(host),
        program_(from_record<internal::ProgramCode>(code), loaded_ops(ops)),
        recycles_(recycles) {}

  /// Gives the outputs. `kept` is the KeptStages of its frozen inputs, if it has any.
  nb::list run(const nb::list& inputs, const Sizes& symbols, internal::KeptStages* kept) {
    return host_.guarded([&] {
      const auto sized = program_.sized(symbols);
      std::vector<char*> ports;
      ports.reserve(sized->layouts.size());
      if (static_cast<int>(inputs.size()) != program_.code.inputs)
        internal::fail("program", "inputs", "are too few or too many", ErrorKind::Internal);
      for (const nb::handle input : inputs)
        ports.push_back(data_of(input, *sized->layouts[ports.size()]));
      nb::list outputs;
      while (ports.size() < sized->layouts.size()) {
        Tensor output = internal::borrowed(nullptr, sized->layouts[ports.size()]);
        outputs.append(host_.allocate(output, {}, recycles_));
        ports.push_back(output.body().data);
      }
      const std::shared_ptr<void> arena = new_arena(sized->arena_bytes);
      {
        const WithoutGil unlocked;
        sized->run(ports, static_cast<char*>(arena.get()), kept, seconds);
      }
      return outputs;
    });
  }

  /// For each kernel: the place of its op, or -1 if the planner has called that; its name; its
  /// entry.
  [[nodiscard]] nb::list survey(const Sizes& symbols) const {
    nb::list kernels;
    for (const auto& [op, entry] : host_.guarded([&] { return program_.survey(symbols); })) {
      const auto place = std::ranges::find(program_.ops, op);
      kernels.append(nb::make_tuple(place == program_.ops.end() ? -1 : place - program_.ops.begin(),
                                    op->name, entry));
    }
    return kernels;
  }

  std::vector<double> seconds;  ///< If it has an entry for each call, they are timed.

 private:
  [[nodiscard]] std::shared_ptr<void> new_arena(int64_t bytes) const {
    if (recycles_)
      return {internal::allocate_or_refuse("program", "its temporaries", bytes), internal::release};
    Tensor arena = internal::borrowed(
        nullptr, internal::checked_layout("program", DType::U8, Sizes{bytes}, {}));
    const auto owner = std::make_shared<nb::object>(host_.allocate(arena, {}, false));
    return {owner, arena.body().data};
  }

  [[nodiscard]] char* data_of(nb::handle input, const internal::TensorLayout& layout) const {
    const hg_tensor tensor = host_.described(input);
    if (!lies_as(tensor, layout)) {
      internal::fail("program", "an input",
                     std::string("must be ") + dtype_name(layout.dtype) +
                         internal::shape_text(layout.shape) + " with the strides " +
                         internal::shape_text(layout.strides) + ", as when it was traced");
    }
    return static_cast<char*>(tensor.data) + tensor.byte_offset;
  }

  const TorchHost& host_;
  internal::CompiledProgram program_;
  /// It takes memory that is kept by size, which spares page faults but raises a step's peak.
  bool recycles_;
};

/// Whether one of the first `written` tensors shares addresses with another.
bool any_overlap(const TorchHost& host, const nb::list& tensors, size_t written) {
  std::vector<std::tuple<const char*, const char*, bool>> spans;
  spans.reserve(tensors.size());
  for (const nb::handle each : tensors) {
    const hg_tensor tensor = host.described(each);
    int64_t reach = 1;
    for (int dim = 0; dim < tensor.ndim && reach > 0; ++dim)
      reach = tensor.shape[dim] == 0 ? 0 : reach + (tensor.shape[dim] - 1) * tensor.strides[dim];
    const char* first = static_cast<const char*>(tensor.data) + tensor.byte_offset;
    spans.emplace_back(first, first + reach * tensor.dtype.bits / 8, spans.size() < written);
  }
  std::ranges::sort(spans);
  const char* any_end = nullptr;
  const char* written_end = nullptr;
  for (const auto& [first, end, is_written] : spans) {
    if (first < end && first < (is_written ? any_end : written_end)) return true;
    any_end = std::max(any_end, end);
    if (is_written) written_end = std::max(written_end, end);
  }
  return false;
}

void save(const TorchHost& host, const nb::bytes& path, const nb::dict& tensors) {
  host.guarded([&] {
    Loans loans;
    std::map<std::string, Tensor> named;
    for (const auto [name, tensor] : tensors)
      named[nb::cast<std::string>(name)] = host.view(tensor, false, loans);
    save_tensors(path.c_str(), named);
  });
}

}  // namespace

void bind_torch_programs(nb::module_& module, nb::class_<TorchHost, Host>& host) {
  nb::class_<internal::KeptStages>(module, "KeptStages").def(nb::init<>());
  nb::class_<TorchProgram>(module, "CompiledProgram")
      .def(nb::init<const TorchHost&, nb::handle, const std::vector<Op>&, bool>(),
           nb::keep_alive<1, 2>())
      .def("run", &TorchProgram::run, nb::arg(), nb::arg(), nb::arg().none())
      .def("survey", &TorchProgram::survey)
      .def_rw("seconds", &TorchProgram::seconds);
  host.def("any_overlap", any_overlap).def("save", save);
}

}  // namespace halograd::python
