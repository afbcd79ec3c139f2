#include "schedules/passes/prefetch.h"

namespace halograd::internal {

using Halide::Expr;
using Halide::Internal::Call;
using Halide::Internal::Variable;

Expr address_in(const Halide::Parameter& buffer, const std::vector<Expr>& position,
                const Expr& element_bytes) {
  const Expr host = Variable::make(Halide::Handle(), buffer.name(), buffer);
  Expr address = Halide::cast<int64_t>(Halide::reinterpret<uint64_t>(host));
  for (size_t dim = 0; dim < position.size(); ++dim) {
    const Expr stride =
        Variable::make(Halide::Int(32), buffer.name() + ".stride." + std::to_string(dim), buffer);
    address += Halide::cast<int64_t>(position[dim]) * stride *
               (element_bytes.defined() ? element_bytes : buffer.type().bytes());
  }
  return address;
}

Expr after_prefetch(const Expr& address, const Expr& value) {
  const Expr pointer = Halide::reinterpret(Halide::Handle(), Halide::cast<uint64_t>(address));
  const Expr prefetch =
      Call::make(value.type(), Call::prefetch, {pointer, 0, 1, 1}, Call::Intrinsic);
  return Call::make(value.type(), Call::return_second, {prefetch, value}, Call::PureIntrinsic);
}

}  // namespace halograd::internal
