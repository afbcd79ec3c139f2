#include "device_peer.h"

#include <cstdlib>
#include <fstream>

#include "export_case.h"

namespace bench {
namespace {

class TemporaryFolder {
 public:
  TemporaryFolder() : path_(std::filesystem::temp_directory_path() / "halograd-case-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error(path_ + ": cannot be made");
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace

PeerResult ask_peer(const std::string& peer, const Job& job, Bound bound) {
  const TemporaryFolder folder;
  export_case(job, bound, folder.path());
  // A variable needs no quoting, whatever the path holds.
  setenv("HG_CASE", folder.path().c_str(), 1);
  const std::string command = peer + R"( "$HG_CASE" > "$HG_CASE/answer")";
  PeerResult result;
  // NOLINTNEXTLINE(bugprone-command-processor): the user has named the command.
  if (std::system(command.c_str()) != 0 ||
      !(std::ifstream(folder.path() + "/answer") >> result.seconds >> result.agrees))
    throw std::runtime_error("the peer has failed");
  return result;
}

}  // namespace bench
