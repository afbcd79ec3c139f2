// Prints a small and a large sum exactly. Their rounding shows in which order a kernel adds.
#include <tuned/ops.h>

#include <iostream>

int main() {
  for (const int count : {1000, 1000000}) {
    std::vector<float> terms(count);
    for (int at = 0; at < count / 2; ++at) {
      terms[at] = 1000.0F / static_cast<float>(at % 997 + 1);
      terms[count - 1 - at] = -terms[at] + 1e-3F;
    }
    std::cout << std::hexfloat << tuned::total(halograd::Tensor::from(terms, {count})).item()
              << '\n';
  }
}
