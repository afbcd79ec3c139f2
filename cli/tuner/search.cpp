#include "cli/tuner/search.h"

#include <algorithm>

#include "schedules/tuning/text_file.h"

namespace halograd::tuner {
namespace {

int place_in(const std::vector<std::string>& values, const std::string& value) {
  return static_cast<int>(std::ranges::find(values, value) - values.begin());
}

}  // namespace

Search::Search(const std::string& knobs) {
  for (const internal::Line& line : internal::lines_of(knobs)) {
    const std::vector<std::string>& words = line.words;
    if (words.size() < 4) continue;
    Knob& knob = knobs_.emplace_back(Knob{words[0], {words.begin() + 3, words.end()}});
    knob.tries.resize(knob.values.size());
    knob.preset = place_in(knob.values, words[2]);
    knob.is_choice = std::ranges::none_of(
        knob.values, [](const std::string& value) { return value[0] >= '0' && value[0] <= '9'; });
    start_.push_back(place_in(knob.values, words[1]));
  }
  best_ = start_;
  tried_.insert(start_);
}

void Search::start_from_defaults() {
  Point& point = promising_.emplace_back();
  for (const Knob& knob : knobs_) point.push_back(knob.preset);
}

void Search::start_from(const internal::Settings& settings) {
  constexpr size_t kMost = 6;
  Point point = start_;
  for (size_t index = 0; index < knobs_.size(); ++index) {
    const Knob& knob = knobs_[index];
    if (!settings.contains(knob.name)) continue;
    const int place = place_in(knob.values, settings.at(knob.name));
    if (place < std::ssize(knob.values)) point[index] = place;
  }
  const bool is_new = point != start_ && std::ranges::count(promising_, point) == 0;
  if (is_new && promising_.size() < kMost) promising_.push_back(point);
}

int Search::cost_of_move(size_t knob, int place) const {
  // Algorithms have no order, and the choice among them matters most.
  const int distance = knobs_[knob].is_choice ? 0 : std::abs(place - best_[knob]);
  // A value that has lost before rarely wins because another knob has moved.
  return 2 * distance + 5 * knobs_[knob].tries[place] - (knobs_[knob].has_just_won ? 3 : 0);
}

std::optional<Search::Point> Search::propose() {
  constexpr int kCostOfPair = 2;
  constexpr int kCostOfRepeat = 1000;
  std::optional<std::pair<int, Point>> cheapest;
  const auto consider = [&](const Point& point, int cost) {
    if (put_off_.contains(text(point))) cost += kCostOfRepeat;
    if (!tried_.contains(point) && (!cheapest || cost < cheapest->first)) cheapest = {cost, point};
  };
  for (const Point& point : promising_) consider(point, -kCostOfRepeat / 2);
  for (size_t knob = 0; knob < knobs_.size(); ++knob) {
    for (int place = 0; place < std::ssize(knobs_[knob].values); ++place) {
      Point point = best_;
      point[knob] = place;
      consider(point, cost_of_move(knob, place));
      if (std::abs(place - best_[knob]) != 1) continue;
      // Some knobs trade against each other, as the two sides of a register tile do.
      for (size_t other = 0; other < knob; ++other) {
        for (const int step : {-1, 1}) {
          Point both = point;
          both[other] += step;
          if (both[other] < 0 || both[other] >= std::ssize(knobs_[other].values)) continue;
          consider(both, 10 + kCostOfPair * static_cast<int>(knob - other));
        }
      }
    }
  }
  if (!cheapest) return std::nullopt;
  const Point& point = cheapest->second;
  for (size_t knob = 0; knob < knobs_.size(); ++knob) {
    if (point[knob] != best_[knob]) ++knobs_[knob].tries[point[knob]];
  }
  tried_.insert(point);
  return point;
}

void Search::accept(const Point& winner, const std::vector<Point>& runners_up) {
  Point combined = winner;
  for (const Point& other : runners_up) {
    for (size_t knob = 0; knob < knobs_.size(); ++knob) {
      if (combined[knob] == best_[knob]) combined[knob] = other[knob];
    }
    promising_.push_back(combined);
  }
  for (size_t knob = 0; knob < knobs_.size(); ++knob) {
    knobs_[knob].has_just_won = winner[knob] != best_[knob];
    if (knobs_[knob].has_just_won) ++knobs_[knob].tries[best_[knob]];
  }
  best_ = winner;
}

internal::Settings Search::changes(const Point& point) const {
  internal::Settings settings;
  for (size_t knob = 0; knob < knobs_.size(); ++knob) {
    if (point[knob] != start_[knob])
      settings[knobs_[knob].name] = knobs_[knob].values.at(point[knob]);
  }
  return settings;
}

std::string Search::text(const Point& point) const {
  internal::Settings settings;
  for (size_t knob = 0; knob < knobs_.size(); ++knob)
    settings[knobs_[knob].name] = knobs_[knob].values.at(point[knob]);
  return internal::settings_text(settings);
}

}  // namespace halograd::tuner
