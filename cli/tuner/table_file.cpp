#include "cli/tuner/table_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <memory>

#include "schedules/tuning/text_file.h"

namespace halograd::tuner {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_write(const fs::path& path) {
  internal::refuse_at(path, std::string("cannot be written: ") + std::strerror(errno));
}

/// So that a link stays a link.
fs::path real_path(const fs::path& path) { return fs::weakly_canonical(fs::absolute(path)); }

/// The file itself cannot carry the lock, since it is replaced.
class FolderLock {
 public:
  explicit FolderLock(const fs::path& folder)
      : folder_(open(folder.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (folder_ < 0) refuse_write(folder);
    flock(folder_, LOCK_EX);
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() { close(folder_); }

 private:
  int folder_;
};

void replace_file(const fs::path& path, const std::string& text) {
  const fs::path partial = path.string() + ".partial";
  const auto close_file = [](FILE* file) { std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close_file)> file(std::fopen(partial.c_str(), "wbe"));
  if (!file || std::fwrite(text.data(), 1, text.size(), file.get()) != text.size() ||
      std::fflush(file.get()) != 0 || fsync(fileno(file.get())) != 0) {
    const int cause = errno;
    unlink(partial.c_str());
    errno = cause;
    refuse_write(path);
  }
  if (fs::exists(path)) fs::permissions(partial, fs::status(path).permissions());
  fs::rename(partial, path);
}

}  // namespace

internal::TuningTable read_table_if_any(const fs::path& path) {
  return fs::exists(path) ? internal::read_tuning_table(path) : internal::TuningTable();
}

void require_writable(const fs::path& path) {
  const fs::path file = real_path(path);
  if (access(file.parent_path().c_str(), W_OK) != 0) refuse_write(path);
  if (fs::exists(file) && access(file.c_str(), W_OK) != 0) refuse_write(path);
}

void set_row(const fs::path& path, const internal::TuningKey& key,
             const internal::Settings& settings) {
  const fs::path file = real_path(path);
  const FolderLock lock(file.parent_path());
  internal::TuningTable table = read_table_if_any(file);
  table.rows[key].settings = settings;
  if (settings.empty()) table.rows.erase(key);
  replace_file(file, table.text());
}

}  // namespace halograd::tuner
