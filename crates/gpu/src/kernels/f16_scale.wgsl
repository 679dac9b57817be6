{# Activations can overflow f16, so each row is scaled by a power of two before it is converted, and
   the matmul's result is scaled back. A power of two adds no rounding error.

   The row's largest int8 group scale, amax / 127, is already stored. If its biased exponent is E,

       amax < 127 * 2^(E + 1 - BIAS) < 2^(E - BIAS + 8)

   so multiplying by 2^(BIAS - E + 7) leaves every value below 2^15, the largest power of two in
   f16. As biased exponents, that scale is 2 * BIAS + 7 - E, and its inverse is E - 7. #}
const F16_MAX_EXPONENT = 15u;
const AMAX_HEADROOM_BITS = 8u;
const F16_SCALE_SHIFT = F16_MAX_EXPONENT - AMAX_HEADROOM_BITS;
const F16_SCALE_BIAS = 2u * F32_BIAS + F16_SCALE_SHIFT;
// E is clamped. At the minimum the inverse is the smallest normal f32. At the maximum the scale
// already brings every finite f32 below 2^15.
const MIN_SCALE_EXPONENT = F16_SCALE_SHIFT + 1u;
const MAX_SCALE_EXPONENT = 2u * F32_BIAS - F16_SCALE_SHIFT;
