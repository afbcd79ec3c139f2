// A user's ops, whose names a later release of the library has taken too.
#include "halograd/dsl.h"

using namespace halograd::dsl;

HG_OP(sub) { op.output("out", op.input("input", {op.axes("S")}) + 100); }

HG_OP(add) { op.output("out", op.input("input", {op.axes("S")}) + 200); }

HG_OP(sum) { op.output("out", op.input("input", {op.axes("S")}) + 300); }

HG_OP(sub_twice) {
  const Axis s = op.axes("S");
  op.composite_output("out", {s}, call("sub", {call("sub", {op.input("input", {s})})}));
}
