# Vulkan0 is SwiftShader, Google's Vulkan on the CPU, which shares no code with lavapipe. Chromium ships it.
# shellcheck shell=bash disable=SC2034,SC2154

chromium=/usr/lib/chromium
driver=$chromium/vk_swiftshader_icd.json
[[ -f $driver ]] || fail "no SwiftShader: install Debian's chromium-common"

# The command sees none of Chromium's libraries but its loader.
mkdir -p "$prefix"
[[ -e $prefix/libvulkan.so.1 ]] || ln -sf "$chromium/libvulkan.so.1" "$prefix/"
export LD_LIBRARY_PATH=$prefix${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export VK_DRIVER_FILES=$driver VK_ICD_FILENAMES=$driver
GUANACO_TEST_DEVICE=Vulkan0
