// `./dev gpu` must find both of these in Oclgrind's output.

__kernel void race(__global float* out) {
  __local float shared[4];
  const size_t own = get_local_id(0);
  shared[own] = own;
  out[own] = shared[own ^ 1];
}

__kernel void overrun(__global float* out) { out[get_local_id(0) + 1] = 0; }
