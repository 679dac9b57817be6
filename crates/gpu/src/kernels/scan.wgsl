{# The sequential scan. Each `rule` in `scans/` fills the blocks of `scans/sequential.wgsl`. #}
{% include "scans/" ~ rule ~ ".wgsl" %}
