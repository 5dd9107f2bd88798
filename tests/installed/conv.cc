// A C++ program that uses the library.

#include <iostream>
#include <memory>
#include <stdexcept>
#include <vector>

#include <seqmix.h>

template <class T> using owner = std::unique_ptr<T, void (*) (T *)>;

int
main ()
{
  seqmix_context *opened;
  seqmix_status status = seqmix_context_create ("cpu", &opened);
  owner<seqmix_context> context (opened, seqmix_context_destroy);
  auto check = [&] (seqmix_status result) {
    if (result != SEQMIX_OK)
      throw std::runtime_error (seqmix_last_error (context.get ()));
  };
  check (status);

  // Each output is its input plus twice the input before it.
  std::vector<float> x{ 1, 2, 3 }, y (x.size ()), weight{ 2, 1 };
  const int64_t tokens[] = { 1, 3, 1 }, filter[] = { 1, 2 };
  seqmix_conv_args args;
  seqmix_conv_init (&args, sizeof args);
  args.x = seqmix_host_tensor (x.data (), SEQMIX_F32, 3, tokens);
  args.y = seqmix_host_tensor (y.data (), SEQMIX_F32, 3, tokens);
  args.weight = seqmix_host_tensor (weight.data (), SEQMIX_F32, 2, filter);
  args.activation = SEQMIX_ACTIVATION_NONE;
  check (seqmix_conv (context.get (), &args));
  std::cout << "y = " << y[0] << ' ' << y[1] << ' ' << y[2] << '\n';
}
