// Clang has __fp16 as a storage type on every target.
HELPER f32 half_to_float(f16 x) {
    __fp16 value;
    __builtin_memcpy(&value, &x, 2);
    return (f32)value;
}

HELPER f16 float_to_half(f32 x) {
    __fp16 value = (__fp16)x;
    f16 bits;
    __builtin_memcpy(&bits, &value, 2);
    return bits;
}
