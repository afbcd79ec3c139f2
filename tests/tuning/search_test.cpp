#include "cli/tuner/search.h"

#include <catch2/catch_test_macros.hpp>

using halograd::internal::Settings;
using halograd::tuner::Search;

namespace {

constexpr const char* kKnobs = "rows 1 6 1 2 4 6 8 12\nvectors 1 2 1 2 3 4\nunroll 1 1 1 2 4\n";

Settings next_changes(Search& search) {
  const auto point = search.propose();
  return point ? search.changes(*point) : Settings{};
}

}  // namespace

TEST_CASE("the search tries earlier results first") {
  Search search(kKnobs);
  search.start_from_defaults();
  search.start_from({{"rows", "12"}, {"vectors", "99"}, {"warps", "4"}});
  CHECK(next_changes(search) == Settings{{"rows", "6"}, {"vectors", "2"}});
  CHECK(next_changes(search) == Settings{{"rows", "12"}});
}

TEST_CASE("every algorithm is tried before any size") {
  Search search(std::string(kKnobs) + "algorithm a a a b c\n");
  for (const char* name : {"b", "c"}) CHECK(next_changes(search) == Settings{{"algorithm", name}});
}

TEST_CASE("the changes of runners-up are tried on top of the winner") {
  Search search(kKnobs);
  search.accept({3, 0, 0}, {{1, 2, 0}, {0, 0, 2}});
  CHECK(search.propose() == Search::Point{3, 2, 0});
  CHECK(search.propose() == Search::Point{3, 2, 2});
}

TEST_CASE("what lost in an earlier search goes last") {
  Search search(kKnobs);
  search.start_from_defaults();
  search.put_off("rows=6 unroll=1 vectors=2");
  std::vector<std::string> order;
  while (const auto point = search.propose()) order.push_back(search.text(*point));
  CHECK(order.back() == "rows=6 unroll=1 vectors=2");
}

TEST_CASE("the search finds an optimum that needs two knobs to move at once, and ends") {
  const auto time_of = [](const Search::Point& point) {
    const int rows = point[0];
    const int vectors = point[1];
    const int spills = rows + vectors > 5 ? 100 : 0;
    return spills - 3 * rows - 4 * std::min(vectors, 2) + point[2];
  };
  Search search(kKnobs);
  std::set<Search::Point> seen;
  while (const auto point = search.propose()) {
    REQUIRE(seen.insert(*point).second);
    if (time_of(*point) < time_of(search.best())) search.accept(*point);
  }
  CHECK(search.changes(search.best()) == Settings{{"rows", "6"}, {"vectors", "3"}});
}
