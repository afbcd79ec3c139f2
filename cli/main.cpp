#include <iostream>

#include "cli/command.h"

int main(int argc, char** argv) {
  return halograd::cli::run_command({argv + 1, argv + argc}, std::cout, std::cerr);
}
