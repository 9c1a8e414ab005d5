"""The cases that `make test` leaves to `make test-all`: further targets, types, shapes and forms of instructions."""

import re

_SLOW = (
    r"test_(no_false_alarm|stepper_gives_the_same_bits|operations_on_one_line|random_conversions)\w*\[gfx(90a|950|1100)",
    r"test_(compiled_code|print_and_assert)\.py::\w+\[gfx(90a|1100)",
    r"test_(no_false_alarm|device_library|sort_and_histogram|spills_to_scratch|sine_of_huge)\w*\[gfx(950|1201)",
    r"test_mx_matmul\[.*gfx(90a|942)-e4m3",
    r"test_plain_and_modified_forms\[\w+_(u16|i16|u64) ",
    r"test_(flash_attention|matmul|fp8_matmul|sort|top_k)\w*\[gfx(?!942)\d\w+-(1-|2-|shape[01])",
    r"test_plain_and_modified_forms\[[vs]_cmpx?_(?!lt_|eq_|class_|nge_)",
    r"test_plain_and_modified_forms\[v_(mfma|wmma)_\w*(bf8|_4x4x|_[24]b_|_32x32x)",
    r"test_plain_and_modified_forms\[v_cvt_scale\w*_(bf6|bf8|bf16)",
    r"test_values_are_exact_in_their_type_and_obey_the_limits\[(?!e4m3|e2m1|bf16)",
    r"test_the_worst_conflict_is_gluons\[gfx\d+-[24]",
)


def is_slow(case):
    return any(re.search(pattern, case) for pattern in _SLOW)
