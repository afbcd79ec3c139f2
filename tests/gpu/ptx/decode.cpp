// Gives each name a slot or an address, and each statement its handler.
#include <algorithm>
#include <set>

#include "tests/gpu/ptx/kernel.h"
#include "tests/gpu/ptx/opcode.h"

namespace ptx {
namespace {

size_t allocate(size_t& used, const Variable& variable) {
  const size_t offset = (used + variable.alignment - 1) / variable.alignment * variable.alignment;
  used = offset + variable.bytes;
  return offset;
}

/// Between two places in local memory. Its operands are their offsets and their size.
void copy_argument(const Instruction& instruction, Thread& thread) {
  const auto at = [&](size_t operand) { return read<uint64_t>(instruction, thread, operand); };
  std::copy_n(&thread.local[at(1)], at(2), &thread.local[at(0)]);
}

void trap(const Instruction& /*instruction*/, Thread& /*thread*/) { throw Fault("it traps"); }
void fail_assertion(const Instruction& /*instruction*/, Thread& /*thread*/) {
  throw FailedAssertion();
}

/// No function calls itself, so each can have fixed registers, and fixed places in local memory.
struct Frame {
  const Function* function = nullptr;
  std::map<std::string, Slot> registers;
  std::map<std::string, size_t> locals;
  Slot return_address = 0;
  std::vector<size_t> callers;
  int32_t start = -1;
};

class Decoder {
 public:
  Decoder(const Module& module, const std::string& entry) : module_(module) {
    kernel_.name = entry;
    kernel_.literals.emplace_back(kTrue, 1);
    for (const Variable& variable : module.variables) place_in_module(variable);
    const Function& function = *frame_of(entry).function;
    kernel_.most_threads = function.most_threads;
    for (const Variable& parameter : function.parameters) {
      const size_t offset = allocate(kernel_.parameter_bytes, parameter);
      kernel_.parameters.push_back({offset, parameter.bytes});
      addresses_[parameter.name] = offset;
    }
  }

  Kernel finish() && {
    while (!pending_.empty()) {
      frame_ = pending_.back();
      pending_.pop_back();
      decode_function();
    }
    for (const auto& [name, frame] : frames_) {
      for (const size_t caller : frame.callers) kernel_.code[caller].number = frame.start;
    }
    return std::move(kernel_);
  }

 private:
  /// Tables of constants are the only global variables that Halide's kernels have.
  void place_in_module(const Variable& variable) {
    if (variable.space == "shared") {
      if (variable.bytes != 0) throw Unsupported(variable.name + " is static shared memory");
      addresses_[variable.name] = 0;
      return;
    }
    size_t used = kernel_.constants.size();
    const size_t offset = allocate(used, variable);
    kernel_.constants.resize(offset);
    kernel_.constants.insert(kernel_.constants.end(), variable.initial.begin(),
                             variable.initial.end());
    kernel_.constants.resize(used);
    addresses_[variable.name] = window_of(Space::Constant) + offset;
  }

  Frame& frame_of(const std::string& name) {
    if (frames_.contains(name)) return frames_[name];
    const auto found = module_.functions.find(name);
    if (found == module_.functions.end()) throw Unsupported("the module does not define " + name);
    const Function& function = found->second;
    Frame& frame = frames_[name] = {.function = &function, .return_address = kernel_.slots++};
    for (const auto* list : {&function.parameters, &function.results, &function.variables}) {
      if (function.is_entry && list == &function.parameters) continue;
      for (const Variable& variable : *list) {
        if (variable.space == "shared")
          throw Unsupported(variable.name + " is static shared memory");
        // Each call declares "param0" anew, with a size of its own.
        Variable widest = variable;
        if (variable.space == "param") widest = {.bytes = 64, .alignment = 16};
        if (variable.bytes > widest.bytes) throw Unsupported(variable.name + " is too large");
        if (!frame.locals.contains(variable.name))
          frame.locals[variable.name] = allocate(kernel_.local_bytes, widest);
      }
    }
    pending_.push_back(&frame);
    return frame;
  }

  void decode_function() {
    const Function& function = *frame_->function;
    frame_->start = here();
    std::vector<int32_t> starts;
    for (const Statement& statement : function.statements) {
      starts.push_back(here());
      try {
        decode_statement(statement);
      } catch (const std::exception& error) {
        throw Unsupported(kernel_.name + ", line " + std::to_string(statement.line) + ": " +
                          statement.opcode + ": " + error.what());
      }
    }
    starts.push_back(here());
    kernel_.code.push_back(leaving({}));
    for (Instruction& instruction : std::span(kernel_.code).subspan(frame_->start)) {
      if (instruction.flow == Flow::Jump) instruction.number = starts[instruction.number];
    }
  }

  void decode_statement(const Statement& statement) {
    Opcode opcode(statement.opcode);
    if (opcode.take("approx")) opcode.name += ".approx";
    if (opcode.take("full") || (opcode.name.ends_with(".approx") && !may_be_seed(opcode.name)))
      throw Unsupported("it is approximate, so its result on a GPU is unknown");
    Instruction instruction{.line = statement.line};
    if (!statement.guard.empty()) {
      instruction.runs_if = statement.guard[0] != '!';
      instruction.guard = slot_of(statement.guard.substr(instruction.runs_if ? 0 : 1));
    }
    if (!decode_flow(opcode, statement.operands, instruction))
      kernel_.code.push_back(operation(opcode, statement.operands, instruction));
    if (!opcode.modifiers.empty()) throw Unsupported("." + opcode.modifiers[0] + " is unknown");
  }

  /// NVIDIA's f64 math starts from approximations, and refines them with fused multiply-adds.
  [[nodiscard]] bool may_be_seed(const std::string& name) const {
    return (name == "rcp.approx" || name == "rsqrt.approx" || name == "ex2.approx") &&
           std::ranges::count(frame_->function->statements, "fma.rn.f64", &Statement::opcode) > 0;
  }

  bool decode_flow(Opcode& opcode, const std::vector<Operand>& operands, Instruction instruction) {
    const std::string& name = opcode.name;
    opcode.take("uni");
    if (name == "bra") {
      instruction.flow = Flow::Jump;
      instruction.number = static_cast<int32_t>(frame_->function->labels.at(operands.at(0).at(0)));
    } else if (name == "ret") {
      instruction = leaving(instruction);
    } else if (name == "exit") {
      instruction.flow = Flow::Exit;
    } else if (name == "trap") {
      instruction.run = trap;
    } else if ((name == "bar" || name == "barrier") && opcode.take("sync")) {
      opcode.take("aligned");
      if (operands != std::vector<Operand>{{"0"}}) throw Unsupported("only barrier 0 is known");
      instruction.flow = Flow::Barrier;
      kernel_.has_barriers = true;
    } else if (name == "call" && operands.at(0) == Operand{"__assertfail"}) {
      instruction.run = fail_assertion;
    } else if (name == "call") {
      decode_call(operands, instruction);
      return true;
    } else {
      return false;
    }
    kernel_.code.push_back(instruction);
    return true;
  }

  [[nodiscard]] Instruction leaving(Instruction instruction) const {
    instruction.flow = frame_->function->is_entry ? Flow::Exit : Flow::Return;
    instruction.slots[0] = frame_->return_address;
    return instruction;
  }

  void decode_call(const std::vector<Operand>& operands, const Instruction& instruction) {
    const size_t name_at = operands.size() == 3 ? 1 : 0;
    Frame& callee = frame_of(operands.at(name_at).at(0));
    const auto copy = [&](size_t to, size_t from, size_t bytes) {
      Instruction step = instruction;
      step.run = copy_argument;
      step.slots = {literal(to), literal(from), literal(bytes)};
      kernel_.code.push_back(step);
    };
    size_t index = 0;
    for (const Variable& parameter : callee.function->parameters) {
      const size_t argument = frame_->locals.at(operands.back().at(index++));
      copy(callee.locals.at(parameter.name), argument, parameter.bytes);
    }
    callee.callers.push_back(kernel_.code.size());
    Instruction& call = kernel_.code.emplace_back(instruction);
    call.flow = Flow::Call;
    call.slots[0] = callee.return_address;
    for (const Variable& result : callee.function->results)
      copy(frame_->locals.at(operands[0].at(0)), callee.locals.at(result.name), result.bytes);
  }

  Instruction operation(Opcode& opcode, std::vector<Operand> operands, Instruction instruction) {
    const std::string& name = opcode.name;
    if (name == "red") operands.insert(operands.begin(), {"_"});
    const size_t parts = std::max(operands.at(0).size(), operands.at(1).size());
    if (name == "mov" && parts > 1) {
      instruction.run = packing_handler(opcode.types.at(0), parts, operands[0].size() > 1);
    } else {
      instruction.run = integer_handler(opcode);
      for (const auto find : {memory_handler, comparison_handler, conversion_handler, real_handler})
        if (instruction.run == nullptr) instruction.run = find(opcode, instruction);
    }
    if (instruction.run == nullptr) throw Unsupported("this instruction is unknown");
    if (name == "ld" || name == "st" || name == "atom" || name == "red")
      decode_address(operands[name == "st" ? 0 : 1], instruction);
    size_t used = 0;
    for (const Operand& operand : operands) {
      for (const std::string& word : operand) instruction.slots.at(used++) = slot_of(word);
    }
    return instruction;
  }

  /// Leaves only its base in `address`.
  void decode_address(Operand& address, Instruction& instruction) const {
    if (address.size() > 1) instruction.number = static_cast<int32_t>(bits_of_number(address[1]));
    address.resize(1);
    if (frame_->locals.contains(address[0])) instruction.space = Space::Local;
    // The address of a table is a generic one.
    if (instruction.space == Space::Global && !kernel_.constants.empty())
      instruction.space = Space::Generic;
  }

  Slot slot_of(const std::string& word) {
    static const std::map<std::string, Slot> kSpecial{{"%tid", kThreadIndex},
                                                      {"%ntid", kThreadCount},
                                                      {"%ctaid", kBlockIndex},
                                                      {"%nctaid", kBlockCount}};
    if (const auto found = frame_->registers.find(word); found != frame_->registers.end())
      return found->second;
    if (word == "_") return kDiscarded;
    if (is_number(word)) return literal(bits_of_number(word));
    if (frame_->locals.contains(word)) return literal(frame_->locals[word]);
    if (addresses_.contains(word)) return literal(addresses_[word]);
    if (const auto found = kSpecial.find(word.substr(0, word.size() - 2)); found != kSpecial.end())
      return found->second + (word.back() - 'x');
    const size_t digits = word.find_last_not_of("0123456789") + 1;
    const std::set<std::string>& declared = frame_->function->registers;
    if (!declared.contains(word) && !declared.contains(word.substr(0, digits)))
      throw Unsupported(word + " is not declared");
    return frame_->registers[word] = kernel_.slots++;
  }

  Slot literal(uint64_t bits) {
    const auto [found, is_new] = literals_.try_emplace(bits, kernel_.slots);
    if (is_new) kernel_.literals.emplace_back(kernel_.slots++, bits);
    return found->second;
  }

  [[nodiscard]] int32_t here() const { return static_cast<int32_t>(kernel_.code.size()); }

  const Module& module_;
  Kernel kernel_;
  std::map<std::string, uint64_t> addresses_;
  std::map<uint64_t, Slot> literals_;
  std::map<std::string, Frame> frames_;
  std::vector<Frame*> pending_;
  Frame* frame_ = nullptr;
};

}  // namespace

Kernel decode(const Module& module, const std::string& entry) {
  return Decoder(module, entry).finish();
}

}  // namespace ptx
