add_library(fashion_mnist_parts STATIC dataset.cpp network.cpp)
target_link_libraries(fashion_mnist_parts PUBLIC halograd::runtime)
target_include_directories(fashion_mnist_parts PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})

add_executable(fashion_mnist main.cpp)
target_link_libraries(fashion_mnist PRIVATE fashion_mnist_parts)

# The same program, linked statically with only the kernels that it uses.
halograd_add_ops(fashion_mnist_ops LIBRARY DTYPES f32 OPS
  addmm batch_norm_relu convolution _fused_adamw_ _log_softmax max_pool2d_with_indices
  nll_loss_forward relu sum)
add_executable(fashion_mnist_small dataset.cpp main.cpp network.cpp)
target_link_libraries(fashion_mnist_small PRIVATE fashion_mnist_ops halograd::core)
target_compile_options(fashion_mnist_small PRIVATE -Os)
target_link_options(fashion_mnist_small PRIVATE -s -no-pie)
if(NOT HALOGRAD_BUILD_TESTS)
  set_target_properties(fashion_mnist_ops fashion_mnist_small PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
