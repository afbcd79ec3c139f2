#pragma once

#include "workloads.h"

namespace bench {

struct PeerResult {
  double seconds = 0;
  bool agrees = false;
};

/// Exports the job, and runs the shell command `peer` on its folder. See peers/device.py.
PeerResult ask_peer(const std::string& peer, const Job& job, Bound bound);

}  // namespace bench
