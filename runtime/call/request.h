// The arguments of one call, flat and with no allocation, so that an equal call is quick to find.
#pragma once

#include <span>

#include "halograd/op.h"
#include "runtime/base/inline_vector.h"
#include "runtime/packs/registry.h"

namespace halograd::internal {

/// A flag for each of a request's tensors, or for each output.
using Flags = InlineVector<bool, 16>;
using FewTensors = InlineVector<Tensor, 8>;

struct Number {
  // NOLINTNEXTLINE(performance-enum-size): a Number has no padding.
  enum class Kind : uint64_t { Integer, Real, Bool, Unknown };

  [[nodiscard]] Sym sym() const;
  bool operator==(const Number&) const = default;

  int64_t bits;  ///< As a tensor of dtype_of_number() would hold it.
  Kind kind;
};

/// It points to the caller's tensors.
class Request {
 public:
  /// How many of the request's tensors and numbers belong to one argument.
  struct Share {
    uint32_t tensors = 0;
    uint32_t numbers = 0;
    uint32_t items = 0;  ///< The last of those numbers were read from the tensors.
    int16_t dtype = kNone;
    uint16_t given = 0;
  };
  static_assert(std::has_unique_object_representations_v<Share>, "they are compared as bytes");
  using Shares = InlineVector<Share, 16>;
  using Numbers = InlineVector<Number, 16>;

  /// If no argument is a tensor, the call runs where its `outputs` are.
  Request(const LoadedOp& loaded, const Arguments& given, std::span<const Tensor> outputs = {});
  Request(const LoadedOp& loaded, std::span<const ArgumentView> given);
  /// An equal request on other tensors of the same layouts.
  Request(const Request& model, std::span<const Tensor> others);

  /// With the positions of a mask's true entries in its place.
  [[nodiscard]] Arguments arguments() const;
  [[nodiscard]] bool requires_grad() const;

  const LoadedOp& op;
  const LoadedOp* twin = &op;  ///< It has the kernels for `device`.
  Device device;
  Shares shares;
  Numbers numbers;
  InlineVector<const Tensor*, 8> tensors;  ///< Those that are defined, in the arguments' order.
  uint64_t hash = 0;                       ///< Of all but addresses and values.

 private:
  void read(const Arguments& given);
  void add_tensors(Share& share, std::span<const Tensor> list);
  void read_instead(std::shared_ptr<const Arguments> changed);
  void settle_device(std::span<const Tensor> outputs);
  void finish(std::span<const Tensor> outputs = {});

  std::shared_ptr<const Arguments> spelled_out_;
};

}  // namespace halograd::internal
