// Stands in for libFuzzer: tries each file in the folders that it is given, and ignores options.
#include <filesystem>
#include <fstream>
#include <span>

#include "fuzzer.h"

int main(int argc, char** argv) {
  int tried = 0;
  for (const char* word : std::span(argv + 1, argv + argc)) {
    if (!std::filesystem::is_directory(word)) continue;
    for (const std::filesystem::directory_entry& entry :
         std::filesystem::directory_iterator(word)) {
      std::ifstream file(entry.path(), std::ios::binary);
      try_input(std::string(std::istreambuf_iterator<char>(file), {}));
      ++tried;
    }
  }
  std::cout << "replayed " << tried << " inputs\n";
  return tried > 0 ? 0 : 1;
}
