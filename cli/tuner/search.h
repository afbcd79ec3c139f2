// Chooses the next knobs to try: earlier results first, then steps away from the best so far.
#pragma once

#include <optional>
#include <set>

#include "schedules/tuning/table.h"

namespace halograd::tuner {

class Search {
 public:
  /// For each knob, the place of its value among all its values.
  using Point = std::vector<int>;

  /// `knobs` has a line for each: its name, its value, its default and all its values.
  explicit Search(const std::string& knobs);

  [[nodiscard]] bool has_knobs() const { return !knobs_.empty(); }
  [[nodiscard]] const Point& best() const { return best_; }

  void start_from_defaults();
  /// What it lacks stays as it is, and what does not fit this search is ignored.
  void start_from(const internal::Settings& settings);
  /// Has the point, as text() gave it in an earlier search, go after all others.
  void put_off(const std::string& point) { put_off_.insert(point); }
  /// Never the same twice. Nothing once all changes of one knob and small ones of two are tried.
  std::optional<Point> propose();
  /// The runners-up have beaten the former best too, so their changes are tried on top next.
  void accept(const Point& winner, const std::vector<Point>& runners_up = {});

  /// The knobs in which the point differs from where the search began.
  [[nodiscard]] internal::Settings changes(const Point& point) const;
  [[nodiscard]] std::string text(const Point& point) const;

 private:
  struct Knob {
    std::string name;
    std::vector<std::string> values;
    std::vector<int> tries;  ///< For each value.
    int preset = 0;          ///< The place of its default.
    bool is_choice = false;  ///< Its values are names, not numbers.
    bool has_just_won = false;
  };

  /// Lower goes first.
  [[nodiscard]] int cost_of_move(size_t knob, int place) const;

  std::vector<Knob> knobs_;
  Point start_;
  Point best_;
  std::vector<Point> promising_;
  std::set<Point> tried_;
  std::set<std::string> put_off_;
};

}  // namespace halograd::tuner
