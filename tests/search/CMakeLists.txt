add_test(NAME random_calls COMMAND halograd_cli search --calls 40000)
add_test(NAME large_random_calls COMMAND halograd_cli search --large --calls 200)
