halograd_add_ops(everyday_ops SOURCES pairs.cpp pointwise.cpp products.cpp recurrences.cpp DTYPES f32 i64)
