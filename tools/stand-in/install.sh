# Builds the stand-in driver if it has changed, and puts it on the library path. $vendor is cuda or musa.
# STAND_IN_COMPILER=mcc or none leaves the compiler's library out.
# shellcheck shell=bash disable=SC2154

[[ $(uname -sm) == "Linux x86_64" ]] || fail "the stand-in driver needs Linux on x86-64"
command -v g++ >/dev/null || fail "the stand-in driver needs g++ 12 or later"

sources=$root/tools/stand-in
export STAND_IN_KERNELS=$root/target/devices/stand-in/kernels
STAND_IN_HOME=$root/target/devices/stand-in/$(cat "$sources"/* | cksum | cut -d ' ' -f 1)
export STAND_IN_HOME
mkdir -p "$STAND_IN_KERNELS"
if [[ ! -d $STAND_IN_HOME ]]; then
    partial=$(mktemp -d "$STAND_IN_HOME.XXXXXX")
    printf '#include "%s"\n' "$sources"/*.cpp |
        g++ -xc++ -std=c++17 -O2 -march=x86-64-v3 -Wall -Wextra -Werror -fcf-protection=none -shared -fPIC \
            -fvisibility=hidden - -ldl -o "$partial/stand-in.so"
    cat "$sources/abi.h" "$sources/kernel.h" >"$partial/kernel.h"
    for link in cuda/libcuda.so.1 cuda/libcublas.so.12 cuda-rtc/lib/libnvrtc.so.12 musa/libmusa.so.1 \
        musa/libmublas.so musa-rtc/lib/libmtrtc.so musa-both/lib/libmtrtc.so; do
        mkdir -p "$partial/${link%/*}"
        ln -sr "$partial/stand-in.so" "$partial/$link"
    done
    install -D "$sources/mcc" "$partial/musa-mcc/bin/mcc"
    install -D "$sources/mcc" "$partial/musa-both/bin/mcc"
    # The other vendor's script may have got there first.
    mv -T "$partial" "$STAND_IN_HOME" 2>/dev/null || rm -r "$partial"
    find "$STAND_IN_KERNELS" -type f -mtime +30 -delete
fi

export LD_LIBRARY_PATH=$STAND_IN_HOME/$vendor${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export "${vendor^^}_HOME=$STAND_IN_HOME/$vendor-${STAND_IN_COMPILER:-rtc}"
unset "${vendor^^}_PATH"
