#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>

/// A temporary folder, for parsers that read files.
class Folder {
 public:
  Folder() { std::filesystem::create_directories(path); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  /// A new file, since some file systems flush one that was cut short.
  void write(const std::string& name, std::string_view bytes) const {
    std::filesystem::remove(path / name);
    std::ofstream(path / name, std::ios::binary) << bytes;
  }

  const std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("halograd-fuzz-" + std::to_string(getpid()));
};
