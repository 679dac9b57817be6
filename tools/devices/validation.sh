# Vulkan0 is lavapipe under Khronos's validation layer, which checks synchronisation too. The command fails if the
# layer says anything but what is known, or was never loaded.
# shellcheck shell=bash disable=SC2034,SC2154

# naga puts layout decorations on the types of local and shared variables.
known=VUID-StandaloneSpirv-None-10684
# What the layer says of each instance, which shows that it is there.
greeting=WARNING-CreateInstance-status-message

# The link is made last, so it marks a finished installation.
layer=$prefix/layer/libVkLayer_khronos_validation.so
if [[ ! -e $layer ]]; then
    command -v micromamba >/dev/null || fail "the validation layer is installed with micromamba"
    rm -rf "$prefix"
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
        'vulkan-validation-layers=1.4.341'
    mkdir "$prefix/layer"
    ln -s "../lib/${layer##*/}" "$layer"
fi

export LD_LIBRARY_PATH=$prefix/layer${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export VK_LAYER_PATH=$prefix/share/vulkan/explicit_layer.d VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation
export VK_KHRONOS_VALIDATION_REPORT_FLAGS=error,warn,info VK_KHRONOS_VALIDATION_MESSAGE_ID_FILTER=$known
export VK_KHRONOS_VALIDATION_VALIDATE_SYNC=true VK_KHRONOS_VALIDATION_CHECK_SHADERS_CACHING=false
# Each instance opens the log afresh, which would empty a file, so it is a pipe.
export VK_KHRONOS_VALIDATION_DEBUG_ACTION=VK_DBG_LAYER_ACTION_LOG_MSG VK_KHRONOS_VALIDATION_LOG_FILENAME=/dev/fd/8

run() {
    local log status=0
    { log=$("$root/tools/with-device" vulkan "$@" 8>&1 >&7 7>&-) || status=$?; } 7>&1
    if grep '^Validation ' <<<"$log" | grep -vF "$greeting" >/dev/null; then
        echo "$log" >&2
        fail "the validation layer has complaints"
    fi
    ((status == 0)) || exit "$status"
    [[ $log == *"$greeting"* ]] || fail "the command never loaded the validation layer"
}
